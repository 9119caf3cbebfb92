# Replay workloads on a Slurm of your own, set up on reserved OAR nodes: one server, and the others to compute.
# The nodes need a shared home, Slurm and MUNGE (Debian: apt install slurm-wlm), and benchyard (pipx). No root is used.
#   benchyard run replay.yaml                       # in a job that you hold: --site grid@JOB
#   benchyard compare replay.yaml --baseline 'scheduler == "builtin"' --metric mean_jct
params:
  scheduler: [builtin, backfill]
  workload: [burst, steady]
vars:
  speedup: 60

resources: {nodes: all}
inputs: [slurm.sh, "${{ workload }}.csv"]
templates: {policy.conf: policy.conf.template}
env:
  SLURM_CONF: ${{ run.dir }}/slurm.conf
  SOCKETS: /tmp/slurm-${{ run.id }}-${{ run.port }}  # short, and on each host's own disk
activate: PATH=$PATH:$HOME/.local/bin:/usr/sbin

# On every host, so each run meets a new Slurm. Its daemons are ended after teardown.
setup: bash slurm.sh ${{ run.hosts }}
teardown: rm -rf ${{ run.dir }}/private "$SOCKETS"

# On the first host. The schedule is kept in the run's folder, as schedule/job.csv.
run: |
  echo '{provider: slurm, poll: 1s}' > ${{ run.dir }}/site.yaml
  benchyard replay ${{ workload }}.csv --site ${{ run.dir }}/site.yaml --speedup ${{ speedup }} -o ${{ run.dir }}/schedule
timeout: 30m
metrics:  # in the trace's time
  mean_jct: {file: schedule/job.csv, column: jct, take: mean, unit: s, better: lower}
  makespan: {file: schedule/job.csv, column: end_time, take: max, unit: s, better: lower}
repeat: 3

site: grid
sites:
  grid: {provider: oar, login: nancy.g5k, nodes: 3, walltime: 1h}
