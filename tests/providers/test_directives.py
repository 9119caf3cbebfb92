"""Each scheduler's directives are read by its own rules."""

import pytest

from benchyard import InputError
from benchyard.campaign.batch_scripts import BatchScript
from benchyard.errors import Place
from benchyard.providers import registry

G = 1 << 30


def read(text, **order):
    return registry.read_script(BatchScript(f"#!/bin/bash\n{text}\n", Place("job", 1)), None, order)


@pytest.mark.parametrize(
    ("text", "resources"),
    [
        ("#SBATCH -N2 --ntasks-per-node 4 -c 2 # -N 9", {"nodes": 2, "ranks": 8, "cpus": 8}),
        ("#SBATCH --nodes=1\n\n# a note\n##SBATCH -N 7\n  #SBATCH -N 8\n#SBATCH --nodes 3-3", {"nodes": 3}),
        ("#SBATCH -QN2\necho\n#SBATCH -N 4", {"nodes": 2}),
        ("#SBATCH -n 6 --tasks-per-node=4", {"nodes": 2, "ranks": 6, "cpus": 3}),
        ("#SBATCH --part=main --acco 'a#b' --exclus", {"queue": "main", "account": "a#b", "exclusive": True}),
        ("#SBATCH -t 90", {"walltime": 5400}),
        ("#SBATCH -t 1:30", {"walltime": 90}),
        ("#SBATCH --time=1-2", {"walltime": 93600}),
        ("#SBATCH --time=1-2:03:04", {"walltime": 93784}),
        ("#SBATCH --time=0 --mem=0", {"options": ["--mem=0", "--time=0"]}),
        ("#SBATCH --mem=2048", {"memory": 2 * G}),
        ("#SBATCH -n 2 -c 3 --mem-per-cpu=1gb", {"ranks": 2, "cpus": 6, "memory": 6 * G}),
        ("#SBATCH -N 2 -G 4 --cpus-per-gpu=3 --mem-per-gpu=1G", {"nodes": 2, "gpus": 2, "cpus": 6, "memory": 2 * G}),
        ("#SBATCH --gres=gpu:a100:1\n#SBATCH --gres=gpu", {"gpus": 1}),
        ("#SBATCH --gpus-per-node=a100:2", {"gpus": 2, "options": ["--gres=gpu:a100:2"]}),
        ("#SBATCH -L vcs:2,nastran", {"licences": {"vcs": 2, "nastran": 1}}),
        ('#SBATCH -C "a|b" --brand-new x', {"options": ["--constraint=a|b", "--brand-new=x"]}),
        ('#SBATCH -J "a b" -o %j.out --mail-type=END --export=ALL', {}),
        ('#BSUB -n 8 -R "span[ptile=4]" -W 1:30 -x', {"nodes": 2, "ranks": 8, "walltime": 5400, "exclusive": True}),
        ("#BSUB -n2\n#BSUB -R 'rusage[mem=2GB/task]'", {"ranks": 2, "cpus": 2, "memory": 4 * G}),
        ("#BSUB -R rusage[mem=4000] -q a -P p", {"queue": "a", "account": "p", "options": ["-R", "rusage[mem=4000]"]}),
        (
            '#BSUB -gpu "num=2" -R "select[avx] span[hosts=1]"',
            {"gpus": 2, "nodes": 1, "options": ["-R", "select[avx]"]},
        ),
        ("#OAR -l /nodes=2/core=4,walltime=1:30", {"nodes": 2, "cpus": 4, "walltime": 5400}),
        ("echo\n#OAR -l host=2,walltime=2\n#OAR -n a b", {"nodes": 2, "exclusive": True, "walltime": 7200}),
        ("#OAR -p \"cluster='a'\"\n#OAR -t besteffort", {"options": ["-p", "cluster='a'", "-t", "besteffort"]}),
        ("#OAR --resource {gpu_count>0}/gpu=1", {"gpus": 1, "options": ["-p", "gpu_count>0"]}),
        ("#$ -cwd -j y\necho\n#$ -pe smp 4\n#$HOME/old -x", {"ranks": 4, "cpus": 4}),
        ("#$ -l h_rt=60,h_vmem=2G\n#$ -l h_rt=1::30", {"walltime": 3630, "options": ["-l", "h_vmem=2G"]}),
        ("#$ -q a\n#$ -clear -soft -l b=1 -hard -P p", {"account": "p", "options": ["-soft", "-l", "b=1", "-hard"]}),
        ("#PBS -l select=2:ncpus=8:mpiprocs=4:mem=2gb", {"nodes": 2, "ranks": 8, "cpus": 8, "memory": 2 * G}),
        ("#PBS -lnodes=2:ppn=4,walltime=30:00", {"nodes": 2, "ranks": 8, "cpus": 4, "walltime": 1800}),
        (" #PBS -l select=4:ncpus=1 \\\n -l place=pack\necho\n#PBS -q late", {"nodes": 1, "ranks": 4, "cpus": 4}),
        ("#PBS -l select=1:model=sky -j oe", {"nodes": 1, "options": ["-l", "select=1:model=sky"]}),
    ],
)
def test_directives_become_resources(text, resources):
    assert read(text).resources == resources


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("#SBATCH --array=1-9", "makes an array"),
        ("#SBATCH -d afterok:1", "`needs`"),
        ("#SBATCH --acc a", "may be --account or --acctg-freq"),
        ("#SBATCH hetjob", "several kinds"),
        ("#SBATCH -N 2-4", "Give one number"),
        ("#SBATCH -N $N", "Variables are not expanded"),
        ("#SBATCH -N 2 -G 3", "evenly"),
        ("#SBATCH -N 3 -n 2", "only 2 tasks"),
        ("#SBATCH -J two words", '"words" is not an option'),
        ("#SBATCH -J 'open", "never closed"),
        ("#SBATCH --mem", "needs a value"),
        ("#SBATCH -t 1h", "not a time"),
        ("#SBATCH --export=NONE", "environment"),
        ("#SBATCH -D /tmp", "`workdir`"),
        ("#SBATCH --exclusive\nmpirun ./a", "--ntasks-per-node"),
        ('#BSUB -J "a[1-9]"', "makes an array"),
        ("#BSUB -w done(1)", "`needs`"),
        ("#BSUB -n 2 -n 4", "LSF may take either"),
        ("#BSUB -n 6 -R span[ptile=4]", "evenly"),
        ("#OAR --array 4", "makes an array"),
        ("#OAR -l nodes=1+nodes=2", "several kinds"),
        ("#OAR -l switch=1/nodes=2", '"switch"'),
        ("#$ -t 1-9", "makes an array"),
        ("#$ -hold_jid a", "`needs`"),
        ("#$ -pe mpi 4-8", "Give one number"),
        ("#$ -S /bin/csh", "interpreter"),
        ("#PBS -J 1-9", "makes an array"),
        ("#PBS -W depend=afterok:1", "`needs`"),
        ("#PBS -l select=1:ncpus=1+2:ncpus=4", "several kinds"),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_its_line(line, words):
    with pytest.raises(InputError) as caught:
        read(f"# a note\n{line}")
    assert str(caught.value).startswith("job:3: ") and words in str(caught.value)


@pytest.mark.parametrize("line", ["#SBATCH --export=ALL,A=1,B", "#BSUB -env 'all, A=1'", "#$ -v A=1,B", "#PBS -v A=1"])
def test_exported_variables_are_set(line):
    assert read(line).env["A"] == "1" and "B" not in read(line).env
    with pytest.raises(InputError, match="does not agree with A"):
        read(line, env={"A": "2"})


def test_the_task_may_add_to_a_script_but_not_contradict_it():
    script = "#SBATCH -n 8 -c 2 -C a"
    added = {"nodes": 2, "ranks": 8, "cpus": 8, "options": ["--constraint=a", "--qos=b"]}
    assert read(script, resources={"nodes": 2, "ranks": 8, "options": ["--qos=b"]}).resources == added
    for resources in ({"ranks": 4}, {"cpus": 2}, {"options": ["--ntasks=4"]}, {"options": ["-C", "b"]}, {"nodes": 0}):
        with pytest.raises(InputError, match=r"^job:2: "):
            read(script, resources=resources)


@pytest.mark.parametrize(
    "text", ["cat <<E\n#SBATCH -N 2\n#$ -cwd\n#OAR -l nodes=2\n#BSUB -n 2\nE", "#$Id: a $\n#TODO -x"]
)
def test_a_script_that_only_writes_or_mentions_directives_has_none(text):
    assert (read(text).provider, read(text).warnings) == (None, ())


def test_a_late_directive_is_named():
    assert read("set -e\n#SBATCH -N 2").warnings[0].startswith("job:3: Slurm reads no directive after")
    with pytest.raises(InputError, match="job:3: LSF may or may not"):
        read("set -e\n#BSUB -n 2")
