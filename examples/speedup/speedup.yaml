# Measure strong and weak scaling of an MPI program, and predict it for more ranks.
# It runs on this machine, and needs mpicc and mpirun (Debian: apt install libopenmpi-dev).
# Expect no gain from more ranks than the machine has cores.
#   benchyard run speedup.yaml
#   benchyard scaling speedup.yaml --predict 8,16 -o scaling.png
tasks:
  build:
    inputs: [pi.c]
    run: mpicc -O2 pi.c -o ${{ run.dir }}/pi

  strong: &study
    needs: build
    params:
      ranks: [1, 2, 3, 4]
    vars: {steps: 100000000}
    resources: {ranks: "${{ ranks }}"}
    launch: mpi
    run: ${{ needs.build.dir }}/pi ${{ steps }}
    timeout: 2m
    pass_patterns: ^pi is 3\.141592
    metrics:
      solve_s: {regex: 'solved in (\S+) s', unit: s, better: lower}
    repeat: 5
    scaling: {over: ranks, kind: strong}

  weak:
    <<: *study
    vars: {steps: "${{ 25000000 * ranks }}"}
    scaling: {over: ranks, kind: weak}
