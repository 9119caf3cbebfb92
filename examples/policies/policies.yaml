# Compare scheduling policies on simulated GPU clusters of several sizes.
# It needs `benchyard` on PATH. To install that on other hosts, see `venv` in the manual.
#   benchyard run policies.yaml
#   benchyard plot policies.yaml --x nodes --y mean_jct --color policy
#   benchyard compare policies.yaml --baseline 'policy == "fifo"' --metric mean_jct
# jct is a job's completion time. A simulation always gives the same result, so each repeat gets another trace of jobs.
# The intervals then show how much a result depends on the trace. You can put a trace of your own in their place.
params:
  policy: [fifo, easy, shortest-gpu, dlas-gpu]
  nodes: [4, 5, 6]
inputs: [workload.py]
setup: python3 workload.py --jobs 1000 --seed ${{ run.repeat }} >${{ run.dir }}/trace.csv
# Each run's folder gets the cluster logs: job.csv, cluster.csv, gpu.csv and the rest.
run: >
  benchyard simulate ${{ run.dir }}/trace.csv --nodes ${{ nodes }} --gpus-per-node 4
  --policy ${{ policy }} --placement yarn --queue-limits 1000,8000 --preemption-cost 10
  --format json -o ${{ run.dir }}
metrics:
  mean_jct: {json: "[0].mean_jct_s", unit: s, better: lower}
  p95_jct: {json: "[0].p95_jct_s", unit: s, better: lower}
  utilization: {json: "[0].utilization", better: higher}
  preemptions: {json: "[0].preemptions", better: lower}
repeat: 5
