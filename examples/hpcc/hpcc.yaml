# Run the HPC Challenge benchmark through MPI, at several problem sizes.
# It needs hpcc and mpirun (Debian: apt install hpcc). As written, it runs on this machine:
#   benchyard run hpcc.yaml
# To run it across two hosts that can ssh to each other, give their names:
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
overrides:
  - {when: site.name == "local", resources: {nodes: 1}}
