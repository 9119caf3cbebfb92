"""The wall time that follows from `timeout`, choices of hosts, and what a run sees of its job."""

import asyncio
import subprocess
from pathlib import Path

import pytest
from support.front_ends import ScriptedFrontEnd
from support.sites import site_of

from benchyard.agent.exec import job_variables
from benchyard.api import submissions
from benchyard.api.launch import Launch
from benchyard.api.run_options import RunOptions
from benchyard.api.source import CampaignSource
from benchyard.errors import InputError
from benchyard.providers import host_choices, registry
from benchyard.providers.base import JobRequest
from benchyard.providers.jobs.scripts import part_rules
from benchyard.providers.jobs.shapes import JobShape
from benchyard.providers.jobs.walltimes import Walltimes


def submitted(bench, campaign, site):
    bench.write(f"{{run: 'true', site: s, sites: {{s: {{{site}}}}}, {campaign}}}")
    launch = Launch(CampaignSource.from_file("c.yaml"), RunOptions())
    return [(" ".join(command), script) for _, command, script in submissions.foreseen(launch, launch.preview()[0])]


@pytest.mark.parametrize(
    ("campaign", "site", "times"),
    [
        ("timeout: 90m", "", ["0-01:35:00"]),
        ("timeout: 10s", "", ["0-00:05:00"]),
        ("repeat: 1", "", [None]),
        ("timeout: 90m, warmup: 2", "", ["0-04:35:00"]),
        ("timeout: 1m, activate: module load x, teardown: ls", "", ["0-00:25:00"]),
        ("timeout: 90m, setup: make", "", ["0-03:05:00"]),
        ("params: {t: [1h, 2h]}, timeout: '${{ t }}'", "", ["0-01:05:00", "0-02:05:00"]),
        ("timeout: 90m", "walltime: 20m", ["0-00:20:00"]),
        ("timeout: 90m, resources: {walltime: 3h}", "", ["0-03:00:00"]),
        ("timeout: 90m", "options: [-t, '7']", [None]),
        ("timeout: 90m", "pack: true", ["0-01:35:00"]),
        ("timeout: 1m", "pack: true", ["0-01:00:00"]),
        ("params: {t: [1m, 2h]}, timeout: '${{ t }}'", "nodes: 2", ["0-02:05:00"]),
    ],
)
def test_the_wall_time_follows_from_the_timeout_unless_one_is_given(bench, campaign, site, times):
    commands = [command for command, _ in submitted(bench, campaign, f"provider: slurm, {site}")]
    assert [command.partition("--time=")[2][:10] or None for command in commands] == times


@pytest.mark.parametrize(
    ("site", "words"),
    [
        ("provider: lsf", "-W 2885 "),
        ("provider: oar", "walltime=48:05:00"),
        ("provider: kubernetes, image: a", "173100"),
    ],
)
def test_every_scheduler_is_asked_for_it(bench, site, words):
    (sent,) = submitted(bench, "timeout: 48h", site)
    assert words in " ".join(sent)


def tried(provider, refusal, front, queue=None):
    """The minutes that are asked for in turn, if each is refused."""
    walltimes = Walltimes(registry.scheduler(site_of(provider)), front)
    shape = JobShape(JobRequest(walltime_s=95 * 60, queue=queue), 1, derived_walltime=True)

    async def try_all():
        asked = [await walltimes.request(shape)]
        while await walltimes.shorten(shape, refusal):
            asked.append(await walltimes.request(shape))
        return [each.walltime_s and each.walltime_s / 60 for each in asked]

    return asyncio.run(try_all())


@pytest.mark.parametrize(("queue", "minutes"), [(None, 60), ("long", 95), ("main,long", 95), ("main,short", 60)])
def test_a_slurm_partition_s_limit_is_kept_from_the_start(queue, minutes):
    front = ScriptedFrontEnd(sinfo="main*|1:00:00\nshort|10:00\nlong|infinite\n")
    assert tried("slurm", "invalid account", front, queue) == [minutes]


def test_a_refused_wall_time_goes_down_to_the_limit_that_is_named_then_to_common_ones_and_then_to_the_default():
    refusal = "[ADMISSION RULE] Error: walltime is limited to 0:25:00"
    assert tried("oar", refusal, ScriptedFrontEnd()) == [95, 25, 20, 15, 10, 5, None]


@pytest.mark.slow
def test_a_run_with_a_long_timeout_gets_all_that_its_lsf_queue_allows(farm):
    farm.lsf.configure(queues={"normal": {"minutes": 77}, "other": {"minutes": 80}})
    farm.write("{timeout: 90m, run: 'true'}")
    said = farm.run()[1]
    assert [job.minutes for job in farm.lsf.jobs()] == [77]
    assert "so jobs ask for 77 minutes" in said


@pytest.mark.parametrize(
    "options",
    [
        *("--nodelist=node3", "--nodelist node3", "--nodel=node3", "-w node3", "-wnode3", "-x n1", "--exclude=n[1-2]"),
        *("-C icelake", "--constraint=a&b", "--partition=gpu", "--gres=gpu:a100:2", "--gpus=h100:1", "-m hostA"),
        *("-R select[hname==a]", "-R model==Gold", "-gpu num=1:gmodel=A100", "-p cluster='a'", "-l {gpu='y'}/host=1"),
    ],
)
def test_an_option_that_chooses_hosts_is_recognised(options):
    assert len(list(host_choices.choosing(["--comment=x", *options.split(), "--hold"]))) == 1


@pytest.mark.parametrize(
    "options",
    [
        *("--exclusive", "--nodes=2", "--gres=gpu:2", "--gpus=4", "--gpus 4", "--qos=high", "-m cyclic", "-x -q big"),
        *("-w done(12)", "-C 0", "-R span[hosts=1]", "-R select[mem>4000]", "-R affinity[core(1)]", "-gpu num=1"),
    ],
)
def test_other_options_are_not(options):
    assert not list(host_choices.choosing(options.split()))


@pytest.mark.parametrize("resources", ["options: ['--nodelist=${{ at }}']", "queue: '${{ at }}'"])
@pytest.mark.parametrize("site", ["local", "rack", "reserved", "held", "any", "cluster"])
def test_a_choice_of_hosts_is_refused_where_it_would_be_ignored(bench, site, resources):
    bench.write(f"""
        params: {{at: [node3, node4]}}
        resources: {{{resources}}}
        run: hostname
        sites:
          rack: {{provider: ssh, hosts: ["node[1-4]"]}}
          cluster: {{provider: slurm}}
          reserved: {{provider: slurm, nodes: 4}}
          held: {{provider: slurm, job: 7}}
          any: {{provider: pool, sites: [cluster, rack]}}
        """)
    if site == "cluster":
        assert len(Launch(CampaignSource.from_file("c.yaml"), RunOptions(site=site)).plan.points) == 2
    else:
        with pytest.raises(InputError, match=r"c\.yaml:2:.*node3.? chooses hosts, but the site"):
            Launch(CampaignSource.from_file("c.yaml"), RunOptions(site=site))


def test_a_reservation_may_make_the_task_s_choice_itself(bench):
    ((command, _),) = submitted(bench, "resources: {options: [-C, x86]}", "provider: slurm, nodes: 2, options: [-Cx86]")
    assert "-Cx86" in command


def seen_by_a_run_on_b_and_c(bench, provider, environment):
    rules = part_rules(registry.batch_scheduler(site_of(provider)).job_environment)
    share = {"job_hosts": ["a", "b", "c"], "hosts": ["b", "c"], "gpus": [2, 1], "alone": True, "rules": rules}
    order = {"job_part": {**share, "folder": str(bench.folder)}, "names": {"run.hosts": ["b", "c"]}, "ranks": 3}
    return job_variables.variables(order, environment)


def test_a_run_sees_only_its_own_part_of_a_slurm_job(bench):
    bench.write('#!/bin/sh\necho "$@"', "bin/srun").chmod(0o755)
    job = {"SLURM_JOB_ID": "7", "SLURM_TASKS_PER_NODE": "4(x2),8", "SLURM_GPUS": "5", "PATH": f"{bench.folder}/bin"}
    seen = seen_by_a_run_on_b_and_c(bench, "slurm", job)
    names = ("JOB_NODELIST", "NNODES", "NTASKS", "TASKS_PER_NODE", "GPUS")
    assert [seen[f"SLURM_{name}"] for name in names] == ["b,c", "2", "3", "4,8", "3"]
    assert subprocess.check_output(["srun", "a b"], env=seen, text=True) == "--exclude=a a b\n"


def test_a_run_sees_only_its_own_part_of_an_lsf_or_oar_job(bench):
    hosts = str(bench.write("a\na\nb\nb\nc\n", "hosts"))
    lsf = seen_by_a_run_on_b_and_c(bench, "lsf", {"LSB_MCPU_HOSTS": "a 2 b 2 c 1 ", "LSB_DJOB_HOSTFILE": hosts})
    oar = seen_by_a_run_on_b_and_c(bench, "oar", {"OAR_NODEFILE": hosts})
    assert (lsf["LSB_MCPU_HOSTS"], lsf["LSB_HOSTS"]) == ("b 2 c 1", "b b c")
    assert Path(lsf["LSB_DJOB_HOSTFILE"]).read_text() == Path(oar["OAR_NODEFILE"]).read_text() == "b\nb\nc\n"
