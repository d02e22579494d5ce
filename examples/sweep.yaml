# berth run examples/sweep.yaml --matrix examples/sweep.csv --parallel 2
version: "0.1"
global:
  variables:
    WIDTH: "1"
    HEIGHT: "1"
ops:
  - type: container/run
    id: measure
    args:
      image: berth-demo
      env:
        W: "%%global.variables.WIDTH%%"
        H: "%%global.variables.HEIGHT%%"
      cmd: echo "area $((W * H))"
    results:
      area: '(?<=area )\d+'
