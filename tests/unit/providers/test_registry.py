"""Finding providers by entry point, and what follows from the description of their keys."""

import subprocess
import sys
import tomllib

import msgspec
import pytest
from support.bench import CHECKOUT
from support.front_ends import submit_command
from support.planning import refusal
from support.sites import site_of

from benchyard import SiteError
from benchyard.model.records import Target
from benchyard.providers import registry
from benchyard.providers.base import JobRequest, Submission
from benchyard.providers.grid5000.kadeploy import Deploy
from benchyard.providers.slurm.scheduler import Slurm

PLAIN_SCHEDULER = """
from benchyard import plugin

class Plain(plugin.BatchScheduler):
    submit = poll = cancel = None
    job_environment = plugin.JobEnvironment("$ID", "$HOSTS", "", ())
"""


@pytest.fixture
def install(bench, monkeypatch):
    """Puts a package on the path of the commands that the test runs."""
    monkeypatch.setenv("PYTHONPATH", str(bench.folder / "packages"))

    def install(package, code, entry_point):
        bench.write(code, f"packages/{package}.py")
        bench.write(f"Name: {package}\nVersion: 1", f"packages/{package}-1.dist-info/METADATA")
        bench.write(f"[{registry.GROUP}]\n{entry_point}", f"packages/{package}-1.dist-info/entry_points.txt")

    return install


def plan_error(bench, site):
    bench.write(f"run: 'true'\nsite: s\nsites:\n  s: {{{site}}}")
    return bench.cli("plan", "c.yaml", status=2).stderr


def test_our_own_providers_are_those_of_our_entry_points():
    declared = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["entry-points"][registry.GROUP]
    assert declared.keys() <= set(registry.names())
    assert registry.names()[:3] == ["local", "ssh", "slurm"]  # messages list the usual ones first
    for name, reference in declared.items():
        provider = registry.provider(name)
        loaded = getattr(provider, "scheduler_type", type(provider))
        assert f"{loaded.__module__}:{loaded.__name__}" == reference


def test_a_local_campaign_reads_no_entry_points_and_loads_no_scheduler(bench):
    bench.write("run: 'true'")
    script = "import sys, benchyard; benchyard.load('c.yaml').run(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "benchyard.providers.local" in modules
    assert not {"importlib.metadata", "benchyard.providers.slurm", "benchyard.providers.batch"} & set(modules)


def test_an_unknown_provider_is_refused_with_the_nearest(bench):
    message = refusal(bench, "run: 'true'\nsites: {s: {provider: slrum}}")
    assert message == 'c.yaml:2:23: unknown provider "slrum". Did you mean "slurm"?'


@pytest.mark.parametrize(
    ("code", "problem"),
    [
        ("import not_installed", "ModuleNotFoundError: No module named 'not_installed'"),
        ("Plain = 1", "TypeError: it is no subclass of Scheduler or Provider"),
        (PLAIN_SCHEDULER.replace("poll = ", ""), "TypeError: it does not implement poll"),
        (PLAIN_SCHEDULER.replace("job_environment", "inside"), "TypeError: it has no job_environment"),
    ],
)
def test_a_broken_plug_in_is_named_where_a_site_uses_it(bench, install, code, problem):
    install("mine", code, "plain = mine:Plain")
    expected = f'c.yaml:4:17: the provider "plain" cannot be loaded from mine:Plain ({problem}).'
    assert expected in " ".join(plan_error(bench, "provider: plain").split())


def test_a_broken_plug_in_harms_no_other_site(bench, install):
    install("mine", "import not_installed", "plain = mine:Plain")
    assert "`hosts` is for the provider ssh" in plan_error(bench, "provider: slurm, hosts: a")
    assert "gpu_resource" in bench.cli("schema").stdout


def test_two_plug_ins_of_one_name_are_refused(bench, install):
    install("mine", PLAIN_SCHEDULER, "plain = mine:Plain")
    install("yours", PLAIN_SCHEDULER, "plain = yours:Plain")
    assert "mine:Plain and yours:Plain are both installed" in plan_error(bench, "provider: plain")


@pytest.mark.parametrize("key", ["job: 7", "array_limit: 5", "nodes: 1, keep: true"])
def test_a_key_is_refused_where_the_scheduler_lacks_its_ability(bench, install, key):
    install("mine", PLAIN_SCHEDULER, "plain = mine:Plain")
    assert "is for the provider slurm, lsf, oar, sge, pbs, and this site's is plain" in plan_error(
        bench, f"provider: plain, {key}"
    )


def test_a_submission_is_shown_even_if_the_scheduler_cannot_read_an_empty_answer():
    class Strict(Slurm):
        def submitted_ids(self, submission, result):
            return [result.stdout.split()[0]]

    command = submit_command(
        Strict(site_of("slurm")), Submission("by-1", JobRequest(), "/job", "/", secrets={"A": "b"})
    )
    assert command.argv[0] == "sbatch"
    assert "A" not in command.env


def test_a_lease_of_a_provider_that_has_gone_says_what_to_install():
    with pytest.raises(SiteError, match='"gone", which is not installed'):
        registry.kind_of(Target("gone", "front"))


def terms(provider, **keys):
    return registry.targets(site_of(provider, **keys))[0].terms


def test_a_site_s_terms_change_only_with_what_its_jobs_ask_for():
    assert terms("slurm", poll=1, max_jobs=3, lost_after=5) == terms("slurm")
    assert len({terms("slurm", **keys) for keys in ({}, {"queue": "a"}, {"account": "a"}, {"gpus": ["0"]})}) == 4


def test_keys_at_their_defaults_leave_the_terms_alone():
    assert terms("lsf", queue="a") == terms("oar", queue="a")


@pytest.mark.parametrize(
    ("stored", "keys"),
    [
        (
            '{"provider":"oar","host":"f","login":"b@f","options":["-F","c"],"cluster":"gros","job":"7",'
            '"image":"deb","packed":true,"lost_after_s":9.0,"terms":"x"}',
            {"login": "b@f", "ssh_options": ["-F", "c"], "cluster": "gros", "job": "7", "deploy": Deploy("deb")},
        ),
        (
            '{"provider":"kubernetes","host":"h","cluster":"c","namespace":"n","flags":["--as=b"],"packed":true,'
            '"lost_after_s":9.0,"terms":"x"}',
            {"context": "c", "namespace": "n", "options": ["--as=b"]},
        ),
    ],
)
def test_a_lease_s_record_gives_all_that_it_takes_to_cancel_its_jobs(stored, keys):
    """The records are as version 0.1.0 wrote them."""
    target = msgspec.json.decode(stored, type=Target)
    site = site_of(target.provider, pack=True, lost_after=9, **keys)
    assert registry.site_of("lab", target) == site
    assert msgspec.structs.replace(registry.targets(site)[0], host=target.host, terms="x") == target
