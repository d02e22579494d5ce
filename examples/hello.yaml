# berth run examples/hello.yaml --var NAME=you
version: "0.1"
global:
  variables:
    NAME: world
ops:
  - type: container/run
    id: hello
    args:
      image: berth-demo
      cmd: [echo, "hello, %%global.variables.NAME%%"]
