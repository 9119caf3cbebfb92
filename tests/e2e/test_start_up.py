"""A campaign loads only the code that it uses, since imports are most of the time that a small one takes."""

import fnmatch
import subprocess
import sys

LIBRARIES = ["numpy", "scipy", "pandas", "pyarrow", "altair", "jinja2", "rich", "ClusterShell", "importlib.metadata"]
# What checks a feature's keys is not here: every campaign file is checked against all keys.
FEATURES = [
    *("search", "campaign.search", "analysis.search", "analysis.optimiser", "api.searching", "*.search_*"),
    *("agent.task_service", "control.placement.service_groups", "runtime.service_orders"),
    *("campaign.host_params", "campaign.host_lists", "campaign.pinning", "control.placement.pinned*"),
    *("analysis.data.expectations", "analysis.acceptance", "analysis.wording.hosts_answer"),
    *("analysis.parsers", "analysis.metrics", "analysis.charts", "analysis.report", "analysis.scaling"),
    *("history", "bisection", "traces", "importers", "sweeper", "campaign.table", "git.work_tree"),
    *("runtime.rehearsal", "runtime.shell_only", "api.submitting", "api.indexing", "store.outline"),
]
SCHEDULERS = [
    *(f"providers.{name}*" for name in ("slurm", "lsf", "pbs", "sge", "oar", "grid5000", "kubernetes", "batch")),
    *("providers.jobs.client", "providers.jobs.scaler", "runtime.executors.queue", "runtime.allocators.from_jobs"),
]
UNUSED = [*LIBRARIES, *(f"benchyard.{name}" for name in (*FEATURES, *SCHEDULERS))]
_LIST_MODULES = (
    "import atexit, sys, benchyard.cli; atexit.register(lambda: print('', *sys.modules)); benchyard.cli.main()"
)


def modules_of(*arguments):
    done = subprocess.run([sys.executable, "-c", _LIST_MODULES, *arguments], capture_output=True, text=True, check=True)
    modules = done.stdout.splitlines()[-1].split()
    assert "benchyard.campaign.definition" in modules
    return modules


def matching(modules, patterns):
    return [name for pattern in patterns for name in fnmatch.filter(modules, pattern)]


def test_a_plain_campaign_loads_no_feature_no_scheduler_and_no_numpy(bench):
    bench.write("params: {n: [1, 2]}\nrun: 'true ${{ n }}'")
    assert not matching(modules_of("run"), UNUSED)
    controller = ["asyncio", "benchyard.control", "benchyard.runtime"]
    assert not matching(modules_of("plan", "--count"), [*UNUSED, *controller, "benchyard.store"])
    assert not matching(modules_of("status"), [*UNUSED, *controller, "benchyard.campaign.planner"])
