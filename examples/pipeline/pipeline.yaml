# Build a C program at each optimisation level, measure every build, then merge what the runs wrote.
# It needs a C compiler.
#   benchyard run pipeline.yaml
tasks:
  build:
    params:
      opt: [O0, O2]
    inputs: [primes.c]
    run: cc -${{ opt }} primes.c -o ${{ run.dir }}/primes

  measure:
    needs: [build]
    params:
      opt: [O0, O2]
      limit: {from: 100000, to: 10000000, times: 10}
    workdir: ${{ run.dir }}
    run: ${{ needs.build.dir }}/primes ${{ limit }}
    pass_patterns: ['^found \d+ primes']
    metrics:
      primes: 'found (\d+)'
      numbers_per_s: {expr: limit / wall_s, better: higher}
    warmup: 1
    repeat: 5

  merge:
    needs_any: [measure]
    run: |
      for dir in ${{ needs.measure.dirs }}; do cat "$dir/stdout"; done | sort -u | tee ${{ run.dir }}/answers.txt
    metrics:
      largest: {regex: 'found (\d+)', take: max}
