# Find the fastest of three data loaders, on one GPU, on several, and across nodes.
# It needs only Python. As written, it runs on this machine, with no GPUs, and skips the points that need several nodes.
#   benchyard run loaders.yaml
#   benchyard compare loaders.yaml --baseline 'loader == "files"' --metric samples_per_s
#   benchyard plot loaders.yaml --y samples_per_s
# On Kubernetes it also drops the caches before each run. Put your own namespace under `sites`. Then:
#   benchyard run loaders.yaml --site cloud
params:
  loader: [files, shards, mapped]
  nodes, gpus: [[1, 1], [1, 2], [3, 2]]
  mode: [training, inference]
resources: {nodes: "${{ nodes }}", gpus: "${{ gpus }}", ranks: "${{ nodes * gpus }}"}
launch: per-rank
inputs: [load.py]

# Each node makes its own copy of the data. For real data, drop these two lines and mount a claim:
#   container: {image: example/trainer:1, mounts: ["pvc/imagenet:/data:ro"], shm: 8G}
setup: python3 load.py make ${{ loader }} ${{ run.dir }}/data
teardown: rm -r ${{ run.dir }}/data

tune: {drop_caches: true}
run: python3 load.py ${{ mode }} ${{ loader }} ${{ run.dir }}/data
timeout: 5m
metrics:
  samples_per_s: {json: samples_per_s, better: higher}
  ranks: {json: ranks}
repeat: 5

overrides:
  - {when: site.name == "local", tune: {drop_caches: false}, resources: {gpus: 0}}

sites:  # used only with --site
  cloud:
    provider: kubernetes
    namespace: bench
    image: python:3-slim
    sudo: true  # privileged pods, which may drop their node's caches
