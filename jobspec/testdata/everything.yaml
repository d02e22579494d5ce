# Every field of the format, in each of its spellings.
version: "0.1"
type: container
deployment_id: dep-1
logistics:
  send: {type: api, args: {endpoint: "https://example.com/definition"}}
  receive: {type: api-listen, args: {}}
meta:
  trigger: cli
  notes: [anything, {goes: null}]
  system_resources: {required_vram: "8", cores: 4}
  system_requirements: {vram_total_mb: 512, required_vram: 0, required_cuda: ["12.8"]}
  berth:
    cpu: 0.5
    memory: 1.5G
    pids: 100
    retries: 2
    fail_fast: true
    timeout: 1h30m
    network: private
    pool: batch
    ops:
      serve: {memory: 64, init: false}
global:
  image: alpine
  gpu: true
  entrypoint: /init
  env: {GREETING: café 🎉}
  work_dir: /work
  variables: {TAG: "3"}
ops:
  - type: container/create-volume
    id: disk
    args: {name: data}
    execution: {group: main}
  - type: container/run
    id: serve
    args:
      image: "app:%%global.variables.TAG%%"
      cmd: |
        echo one
        echo two
      entrypoint: []
      env: {PIN: 0123, DAY: 2030-01-02}
      work_dir: /srv
      gpu: true
      volumes: [{name: data, dest: /data}]
      aliases: web, www
      private: true
      output: /out
      required_vram: 2.5
      trusted_execution_env: SEV-SNP
      restart_policy: {policy: on-failure, restart_tries: 3}
      authentication:
        docker: {username: me, password: pw, email: me@example.com, server: registry.example.com}
      expose:
        - 22
        - 9000-9010
        - "%%global.variables.TAG%%"
        - {__spread__: "%%global.variables.TAG%%", chunked: true}
        - port: 80
          type: web
          health_checks:
            - {type: http, path: /, method: POST, expected_status: 204, headers: {A: b}, body: {z: 1, a: [true]}, continuous: true}
            - {type: websocket, expected_response: hello, continuous: false}
      resources:
        - __remove-if-empty__
        - {__spread__: "%%global.variables.TAG%%"}
        - {type: S3, target: /a, url: "s3://a", files: [f], allowWrite: true, IAM: {REGION: r, ACCESS_KEY_ID: k, SECRET_ACCESS_KEY: s}}
        - {type: S3, target: /b, url: "https://s3.example.com", bucket: b}
        - {type: S3, target: /c, buckets: [{url: "s3://c", files: [g]}]}
        - {type: HF, target: /d, repo: o/n, revision: v1, files: [h], accessToken: t}
        - {type: Ollama, model: "tiny:1"}
    results:
      all: "*"
      errors: {regex: 'E\d+', logType: [stderr, nodeerr]}
    execution: {group: main, depends_on: [disk, disk], stop_if_dependent_stops: true}
  - type: cvm/run
    id: guest
    args:
      image: disk
      cpu: 2
      memory: 2048
      disk: 20G
      gpu: true
      cmd: [uname, -a]
      env: {A: b}
      expose: {port: 8080}
      private: true
      restart_policy: no
