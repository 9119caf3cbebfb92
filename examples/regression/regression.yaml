# A hardware regression: build modes, reseeded tests of which some seeds fail, and merged coverage.
# It needs Icarus Verilog (Debian: apt install iverilog). The design has two faults on purpose.
#   benchyard run regression.yaml -j 4                  or --site farm, or --site cluster
#   benchyard run regression.yaml --rerun ID            one failed run or one group again, with the same seeds
#   benchyard run regression.yaml --set faults=0        the mended design, on the same seeds
#   benchyard run regression.yaml --where "test == 'smoke'" --task test
# One seed from a log, with its waves in the run's folder:
#   benchyard run regression.yaml --task test --where "test == 'stress'" --set seed=1234 --set waves=1 --repeat 1 -o debug
params:
  mode: [shallow, deep]
resources: {cpus: 1}
timeout: 5m

tasks:
  build:
    vars:
      depth: {shallow: 4, deep: 16}
      faults: 1
    inputs: [fifo.v, testbench.v]
    run: >
      iverilog -g2012 -Ptestbench.DEPTH=${{ depth[mode] }} -DFAULTS=${{ faults }}
      -o ${{ run.dir }}/simulation testbench.v fifo.v
    weight: 5

  test:
    needs: build
    params:
      test: [smoke, stress, flush]
    vars: {reseed: 8, seed: "${{ run.seed }}", waves: 0}
    repeat: ${{ 2 if test == 'smoke' else reseed }}
    workdir: ${{ run.dir }}
    run: vvp -n ${{ needs.build.dir }}/simulation +test=${{ test }} +seed=${{ seed }} +waves=${{ waves }}
    # A commercial simulator also needs, say, `resources: {memory: 2G, licences: {vcs: 1}}`.
    fail_patterns: ['^ERROR']  # a simulator exits with 0 whatever the test found
    pass_patterns: ['^TEST PASSED']

  merge:
    needs_any: test  # the tests of its mode that passed, once all have ended
    run: |
      for dir in ${{ needs.test.dirs }}; do cat "$dir/coverage.txt"; done |
        awk '{hits[$1] += $2} END {for (bin in hits) print bin, hits[bin]}' | sort > ${{ run.dir }}/coverage.txt
      awk '$2 {hit++} END {print "covered", 100 * hit / NR "%"}' ${{ run.dir }}/coverage.txt
    metrics:
      coverage: {regex: 'covered (\S+)%', unit: '%', better: higher}
    weight: 10

sites:  # add `login: you@front` to submit from your own machine
  farm: {provider: lsf, queue: normal, account: chip, max_jobs: 100}
  cluster: {provider: slurm, queue: main, pack: true}  # tests this short share a few jobs
