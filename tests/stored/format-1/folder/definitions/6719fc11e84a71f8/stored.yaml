# Its runs' ids rest on many kinds of setting. The tag `first` has the first three tasks, and `second` all.
# To cover more, add a task and run it with `-o folder`; then export rows.json and series.json again.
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
  watch:
    params: {size: [1, 2]}
    run: |
      sleep 0.2
      printf '8 1.5\n64 ${{ size }}.5\n{"steps": [1, 2]}\nrate nan\n'
      printf 'name,ms\nread,3\n' > ${{ run.dir }}/times.csv
    wrap: [env]
    tune: {settle: 10ms}
    monitors: [{cpu: {every: 100ms}}, {meter: {run: echo 50, unit: W, every: 50ms}}]
    metrics:
      latency: {regex: '^(?P<bytes>\d+) (\S+)', by: bytes, unit: us, better: lower}
      steps: {json: steps, take: all}
      rate: 'rate (\S+)'
      read_ms: {column: ms, file: times.csv}
      peak: {expr: max(latency)}
    repeat: 2
  trouble:
    params: {script: [test $ATTEMPT = 2, echo ERROR late, kill -SEGV $$, sleep 9, echo no number]}
    env: {ATTEMPT: "${{ run.attempt }}"}
    run: ${{ raw(script) }}; test $ATTEMPT = 1 || echo 5
    fail_patterns: ^ERROR
    metrics: {n: '\d'}
    timeout: 1s
    retries: 1
  blocked: {needs: trouble, run: "true"}
  merge: {needs_any: trouble, run: "echo merged"}
  precise:
    run: echo $((10 + ${{ run.repeat }} % 2))
    metrics: {n: '\d+'}
    repeat: {min: 2, max: 4, precision: 1%, metric: n}
  queued:
    site: farm
    resources: {nodes: 2}
    launch: per-node
    run: echo $((NODE_RANK + 1))
    metrics: {n: {regex: '\d', by: host}}
sites:
  farm: {provider: lsf, poll: 1s}
