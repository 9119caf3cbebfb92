# Build a program with each compiler and set of flags, then measure every build.
# It needs gcc, clang and OpenMP (Debian: apt install gcc clang libomp-dev). If you have only gcc, add --set compiler=gcc.
#   benchyard run builds.yaml
#   benchyard compare builds.yaml --baseline "level == 'plain'" --metric pairs_per_s
# To build without measuring, eight builds at a time:
#   benchyard run builds.yaml --task build -j 8
# With --site, the builds are made on that site, as -march=native needs. There, `activate: module load ...` loads compilers.
params:  # both tasks have these, so each measurement finds its own build
  compiler: [gcc, clang]
  level: [debug, plain, native]
  threading: [serial, openmp]
where: not (level == 'debug' and threading == 'openmp')
timeout: 10m

tasks:
  build:
    vars:
      flags:  # what each value means to the compiler; these could as well be options of ./configure
        debug: [-O0, -g]
        plain: [-O2]
        native: [-O3, -march=native, -ffast-math]
        serial: []
        openmp: [-fopenmp]
    inputs: [nbody.c]
    run: |
      bin=${{ run.dir }}/bin
      mkdir "$bin"
      ${{ compiler }} --version
      ${{ compiler }} ${{ flags[level] }} ${{ flags[threading] }} nbody.c -o "$bin/nbody" -lm
      echo "binary of $(wc -c < "$bin/nbody") bytes"
    metrics:
      binary_bytes: {regex: 'binary of +(\d+)', unit: B, better: lower}

  measure:
    needs: build  # a build that fails blocks only its own measurements
    vars: {bodies: 1000, steps: 20, threads: 2}
    env: {OMP_NUM_THREADS: "${{ threads }}"}
    run: ${{ needs.build.dir }}/bin/nbody ${{ bodies }} ${{ steps }}
    pass_patterns: ['^energy is conserved']  # a fast build must also be right
    metrics:
      pairs_per_s: {expr: bodies ** 2 * steps / wall_s, better: higher}
    warmup: 1
    repeat: 5
