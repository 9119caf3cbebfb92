# Run long simulations on idle OAR nodes. A simulation that is interrupted goes on from its checkpoint.
# As written, it runs short simulations on this machine. It needs Python 3.
#   benchyard run besteffort.yaml
#   benchyard plot besteffort.yaml --x mutation_rate --y fitness --color selection -o fitness.png
# For long ones, at night and at weekends, put your own login and cluster under `sites`. Then:
#   benchyard run besteffort.yaml --site idle --detach
#   benchyard status besteffort.yaml
params:
  mutation_rate: {from: 0.0001, to: 0.1, times: 10}
  selection: [0.02, 0.2]
vars:
  population: 500
  generations: 100  # the site `idle` raises this

inputs: [evolve.py]
templates: {param.in: param.in.template}
# OAR kills without warning, so the program saves its state as it goes. The next attempt finds it in run.dir.
checkpoint: true
run: python3 evolve.py ${{ run.dir }}/param.in ${{ run.dir }}/state.json
metrics:
  fitness: {regex: 'fitness (\S+)', better: higher}
repeat: 3  # each repeat has its own run.seed

sites:  # used only with --site
  idle:
    provider: oar
    login: nancy.g5k
    cluster: gros
    # Take as many nodes as are free, with one run on each. If OAR takes them away, ask again.
    nodes: {min: 1, max: 24}
    besteffort: true
    off_hours: true
    walltime: 10h
    vars: {generations: 1000000}
