# Run many small simulations, one on each CPU thread, and collect a CSV file from each.
# As written, it runs on this machine. It needs Python 3.8 or later.
#   benchyard run farm.yaml -j 4
#   benchyard plot farm.yaml --x cost_per_hour --y p95_ms -o cost.png
# To deploy an image on the nodes of two OAR clusters and run there, put your own logins under `sites`. Then:
#   benchyard run farm.yaml --site farm
params:  # the servers in each tier of a web shop
  web: {from: 1, to: 3}
  app: {from: 3, to: 8}
  db: {from: 2, to: 4}

inputs: [shop.py]
# Files that a run leaves in run.dir are fetched. `benchyard export` gives each run's folder as `dir`.
run: python3 shop.py ${{ web }} ${{ app }} ${{ db }} --seed ${{ run.seed }} --output ${{ run.dir }}/requests.csv
timeout: 10m
metrics:
  p95_ms: {regex: '95th percentile (\S+) ms', unit: ms, better: lower}
  cost_per_hour: {expr: 0.05 * web + 0.10 * app + 0.40 * db, better: lower}
repeat: 3

sites:  # used only with --site
  farm: {provider: pool, sites: [nancy, rennes]}  # each run goes to whichever site has a free slot
  nancy: &deployed
    provider: oar
    login: nancy.g5k
    nodes: {min: 1, max: 4}
    walltime: 1h
    deploy: debian12-nfs
    slots: cores
  rennes:
    <<: *deployed
    login: rennes.g5k
