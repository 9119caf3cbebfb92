# Strong scaling of an MPI program: compiled once, then an OAR job for each cluster, rank count and size.
# The nodes need mpicc and mpirun (Debian: apt install libopenmpi-dev). Put your own clusters under `sites`.
#   benchyard run scaling.yaml                      # on this machine: add --set cluster=local --set builder=local
#   benchyard plot scaling.yaml --y solve_s:speedup -o speedup.png
vars:
  builder: gros  # the site that compiles; the others are sent the program
  cores: 4       # ranks on a node, unless the site says otherwise
  mpi_options: []

tasks:
  build:
    site: ${{ builder }}
    inputs: [heat.c]
    run: mpicc -O2 heat.c -o ${{ run.dir }}/heat

  solve:
    needs: build
    params:
      cluster: [gros, paradoxe]
      ranks: {from: 1, to: 256, times: 2}
      size: [512, 2048]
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

sites:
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
