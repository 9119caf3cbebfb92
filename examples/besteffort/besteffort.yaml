# Long simulations on idle OAR nodes, at night and at weekends, that go on from a checkpoint when preempted.
# The nodes need Python 3. Put your own cluster under `sites`.
#   benchyard run besteffort.yaml --detach          # on this machine: --site local --set generations=200
#   benchyard status besteffort.yaml
#   benchyard plot besteffort.yaml --x mutation_rate --y fitness --color selection -o fitness.png
params:
  mutation_rate: {from: 0.0001, to: 0.1, times: 10}
  selection: [0.02, 0.2]
vars:
  population: 500
  generations: 1000000

inputs: [evolve.py]
templates: {param.in: param.in.template}
# OAR kills without warning, so the program saves its state as it goes. The next attempt finds it in run.dir.
checkpoint: true
run: python3 evolve.py ${{ run.dir }}/param.in ${{ run.dir }}/state.json
metrics:
  fitness: {regex: 'fitness (\S+)', better: higher}
repeat: 3  # each with its own run.seed

site: idle
sites:
  idle:
    provider: oar
    login: nancy.g5k
    cluster: gros
    nodes: {min: 1, max: 24}  # as many as are free, with a run on each; asked for again when they are taken away
    besteffort: true
    off_hours: true
    walltime: 10h
