# HPC Challenge on two hosts through MPI, over a sweep of problem sizes.
# The hosts need hpcc and mpirun (Debian: apt install hpcc), and ssh between them.
#   benchyard run hpcc.yaml --hosts 'node[1-2]'
params:
  size: [200, 400, 800]
vars:
  rows: 1
  columns: 2
resources: {nodes: 2, ranks: "${{ rows * columns }}"}
launch: mpi
templates: {hpccinf.txt: hpccinf.txt.in}
workdir: ${{ run.dir }}
run: hpcc
timeout: 10m
parsers: hpcc
repeat: 2
