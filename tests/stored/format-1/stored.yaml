# Made with `benchyard run -o folder --tag first`. Its runs' ids rest on many kinds of setting.
seed: 7
tasks:
  build:
    params: {version: [1.10, 2]}
    inputs: [source.txt]
    run: cp source.txt "$BENCHYARD_RUN_DIR/built"
  measure:
    needs: build
    params:
      version: [1.10, 2]
      mode: {cases: {plain: , odd: {words: [[a b, c]]}}}
    vars: {double: "${{ version * 2 }}"}
    shell: sh -e
    env: {MODE: "${{ mode }}"}
    host_setup: "true"
    activate: export READY=1
    setup: "true"
    teardown: ["true"]
    templates: {copy.txt: source.txt}
    workdir: ${{ run.dir }}
    resources: {cpus: 1, ranks: 1}
    launch: per-rank
    checkpoint: true
    run: echo ${{ words }} ${{ run.seed % 7 }} took ${{ double }}; test $MODE = plain
    metrics: {took: {regex: 'took (\S+)', unit: s}}
    repeat: 2
  large:
    resources: {nodes: 2}
    run: "true"
