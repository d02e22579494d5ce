# A flaky step that is restarted in place, in a job that is run again if it
# fails all the same. Everything under meta.berth is ignored by Nosana.
version: "0.1"
meta:
  berth:
    retries: 1
    fail_fast: true
    timeout: 5m
    network: none
ops:
  - type: container/run
    id: flaky
    args:
      image: berth-demo
      restart_policy: { policy: on-failure, restart_tries: 5 }
      cmd: |
        echo x >> /tries
        tries=$(wc -l < /tries)
        echo "try $tries"
        [ "$tries" -ge 3 ]
