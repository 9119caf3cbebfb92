# Test a hardware design with many random seeds, group the failures, and merge the coverage.
# It needs Icarus Verilog (Debian: apt install iverilog). The design has two faults on purpose, so some runs fail.
#   benchyard run regression.yaml -j 4
# Run one failed run, or one group of failures, again with the same seeds:
#   benchyard run regression.yaml --rerun ID
# Run the design without its faults, or only the smoke test:
#   benchyard run regression.yaml --set faults=0
#   benchyard run regression.yaml --where "test == 'smoke'" --task test
# Debug one seed from a log. Its waveforms are kept in the run's folder:
#   benchyard run regression.yaml --task test --where "test == 'stress'" --set seed=1234 --set waves=1 --repeat 1 -o debug
# To run on LSF or Slurm, put your own queue under `sites`, and add --site farm or --site cluster.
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
    needs_any: test  # waits for all tests of its mode, and gets those that passed
    run: |
      for dir in ${{ needs.test.dirs }}; do cat "$dir/coverage.txt"; done |
        awk '{hits[$1] += $2} END {for (bin in hits) print bin, hits[bin]}' | sort > ${{ run.dir }}/coverage.txt
      awk '$2 {hit++} END {print "covered", 100 * hit / NR "%"}' ${{ run.dir }}/coverage.txt
    metrics:
      coverage: {regex: 'covered (\S+)%', unit: '%', better: higher}
    weight: 10

sites:  # used only with --site. Add `login: you@front` to submit from your own machine
  farm: {provider: lsf, queue: normal, account: chip, max_jobs: 100}
  cluster: {provider: slurm, queue: main, pack: true}  # tests this short share a few jobs
