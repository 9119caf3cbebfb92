# An all-reduce over worlds of nodes and GPUs, with a rank for each GPU. It needs only Python, and leaves the GPUs idle.
# On Kubernetes, give the site an `image` that has Python:
#   benchyard run worlds.yaml --site cloud.yaml
params:
  nodes, gpus: [[1, 1], [1, 2], [2, 2], [3, 2]]
resources: {nodes: "${{ nodes }}", gpus: "${{ gpus }}", ranks: "${{ nodes * gpus }}"}
launch: per-rank
inputs: [allreduce.py]
run: python3 allreduce.py --steps 50 --result ${{ run.dir }}/result.json
timeout: 5m
metrics:
  ranks: {json: ranks, file: result.json}
  steps_per_s: {json: steps_per_s, file: result.json, better: higher}
repeat: 2
