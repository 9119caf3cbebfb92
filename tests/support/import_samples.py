"""A small valid file for each importer."""

TESTRC = r"""# Two sets
declare -a enabled_sets=(
    "disk"  # first
    "store"
)
disk="$(cat <<-EOM
    config_worlds=1x1,1x2
    training pytorch - /data/imagenet 64 fp16 2 0 -
    -        dali-cpu - /data/imagenet 64 fp16 2 0 -
EOM
)"
store="$(cat <<-EOM
    config_worlds=1x2
    config_fillorder=depthfirst
    config_testloaders=true
    config_gate=http://gate.invalid:80
    config_shards=\"a-{00..09}.tar\"
    inference webdataset gate bucket 32 none 1 10 shards
EOM
)"
"""

HOST = """FLAGPERF_PATH: "/srv/operation"
VENDOR: "iluvatar"
HOSTS: ["one.invalid", "two.invalid"]
SSH_PORT: "2222"
SHM_SIZE: "32G"
DEVICE: 1
ACCE_CONTAINER_OPT: " --device=/dev/a -e 'A=b c'"
CLEAR_CACHES: True
CASES:
    "mm:FP16:312:nativetorch:X1": "torch1"
    "mm:FP32:19.5:flaggems:X2": "torch1"
"""

CONF = """<?xml version='1.0'?>
<!DOCTYPE nTierApplication>
<services>
  <webService><region name="north">
    <instance type="a1.small" quantity="0-1"/>
  </region></webService>
  <dbService><region name="south">
    <instance type="b2.large" quantity="9-11"/>
    <instance type="2xl" quantity="12"/>
  </region></dbService>
</services>
"""

BASE_HOST = """FLAGPERF_PATH: "/srv/base"
VENDOR: "acme"
BENCHMARKS_OR_TOOLKITS: "BENCHMARK"
HOSTS: ["one.invalid"]
NPROC_PER_NODE: 2
MASTER_PORT: "29501"
CASES:
    "computation-FP32:X1": "torch1"
    "main_memory-bandwidth": "torch1"
"""

# By provider. Each asks for two nodes or four slots, and for 90 minutes.
BATCH_SCRIPTS = {
    provider: f"#!/bin/bash\n{directives}\nmodule load gcc/12 openmpi\nmpirun ./app\n"
    for provider, directives in {
        "slurm": '#SBATCH -J "a b" -N 2 --ntasks-per-node=2\n#SBATCH -t 1:30:00 --mem=4G --gres=gpu:a:1 -L x:2 # note',
        "lsf": '#BSUB -n 4 -R "span[ptile=2] rusage[mem=4GB/host]"\n#BSUB -W 1:30 -gpu num=1:mode=shared',
        "oar": "#OAR -l {a=1}/nodes=2/core=2,walltime=1:30\n#OAR -t besteffort",
        "sge": "#$ -cwd -pe mpi 4 -v A=1\n#$ -l h_rt=1:30:00,h_vmem=2G",
        "pbs": "#PBS -l select=2:ncpus=2:mpiprocs=2:mem=4gb,place=scatter\n#PBS -l walltime=90:00 -j oe",
    }.items()
}
