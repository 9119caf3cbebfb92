# Start a private Slurm, replay workloads on it, and compare two of its schedulers.
# It needs Slurm and MUNGE (Debian: apt install slurm-wlm), and `benchyard` on PATH. It does not need root.
# As written, this machine is both the server and the only node.
#   benchyard run replay.yaml
#   benchyard compare replay.yaml --baseline 'scheduler == "builtin"' --metric mean_jct
# On OAR, the first reserved node is the server and the others compute. They need the same programs, and a shared home.
# Put your own login under `sites`, and add --site grid. To use a job that you already hold, add --site grid@JOB.
params:
  scheduler: [builtin, backfill]
  workload: [burst, steady]
vars:
  speedup: 60       # a minute of the workload takes a second
  cpus_per_node: 8  # what Slurm is told; the largest job needs 8 CPUs in all

resources: {nodes: all}
inputs: [slurm.sh, "${{ workload }}.csv"]
templates: {policy.conf: policy.conf.template}
env:
  SLURM_CONF: ${{ run.dir }}/slurm.conf
  SERVER_PORT: ${{ run.port }}
  SOCKETS: /tmp/slurm-${{ run.id }}-${{ run.port }}  # short, and on each host's own disk
activate: PATH=$PATH:$HOME/.local/bin:/usr/sbin

# `setup` runs on every host, and starts a new Slurm for each run.
setup: bash slurm.sh ${{ run.hosts }}
teardown: |
  kill -KILL $(cat "$SOCKETS/daemons") || true  # or they would write new files as the old ones are removed
  rm -rf ${{ run.dir }}/private "$SOCKETS"

# `run` is on the first host only. The schedule is kept in the run's folder, as schedule/job.csv.
run: |
  echo '{provider: slurm, poll: 1s}' > ${{ run.dir }}/site.yaml
  benchyard replay ${{ workload }}.csv --site ${{ run.dir }}/site.yaml --speedup ${{ speedup }} -o ${{ run.dir }}/schedule
timeout: 30m
metrics:  # in the workload's own time, without the speed-up. jct is a job's completion time
  mean_jct: {file: schedule/job.csv, column: jct, take: mean, unit: s, better: lower}
  makespan: {file: schedule/job.csv, column: end_time, take: max, unit: s, better: lower}
repeat: 3

sites:  # used only with --site
  grid: {provider: oar, login: nancy.g5k, nodes: 3, walltime: 1h, vars: {cpus_per_node: 4}}
