# Compile an MPI program once, then measure how it scales, with a job for each cluster, rank count and size.
# It needs mpicc and mpirun (Debian: apt install libopenmpi-dev).
# As written, it runs on this machine, with up to 4 ranks.
#   benchyard run scaling.yaml
#   benchyard plot scaling.yaml --y solve_s:speedup -o speedup.png
# To run on OAR, put your own clusters under `sites`, and name them:
#   benchyard run scaling.yaml --set cluster=gros,paradoxe --set builder=gros
vars:
  builder: local  # the site that compiles; the others are sent the program
  cores: 4        # ranks on a node, unless the site says otherwise
  mpi_options: []

tasks:
  build:
    site: ${{ builder }}
    inputs: [heat.c]
    run: mpicc -O2 heat.c -o ${{ run.dir }}/heat

  solve:
    needs: build
    params:
      cluster: [local]
      ranks: {from: 1, to: 256, times: 2}
      size: [512, 2048]
    where: cluster != 'local' or ranks <= 4
    site: ${{ cluster }}
    # A point that needs more nodes than its cluster has is skipped, with the reason.
    resources: {nodes: "${{ ceil(ranks / cores) }}", ranks: "${{ ranks }}"}
    launch: {mpi: "${{ mpi_options }}"}
    run: ${{ needs.build.dir }}/heat ${{ size }} 500
    timeout: 5m
    pass_patterns: ^heat is conserved
    metrics:
      solve_s: {regex: 'solved in (\S+) s', unit: s, better: lower}
    repeat: 3

sites:  # used only when `cluster` or `builder` names one
  gros:
    provider: oar
    login: nancy.g5k
    cluster: gros
    walltime: 10m
    vars: {cores: 18, mpi_options: [--mca, pml, ob1]}
  paradoxe:
    provider: oar
    login: rennes.g5k
    cluster: paradoxe
    walltime: 10m
    vars: {cores: 52}
