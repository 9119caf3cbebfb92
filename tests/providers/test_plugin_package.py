"""The package in docs/reference/plugins.md installs with pip, runs a campaign, and passes the conformance suite."""

import json
import os
import re
import subprocess
import sys

import pytest
from support.bench import CHECKOUT, finish, wait_for

pytestmark = pytest.mark.slow
TITLED_BLOCK = re.compile(r"^```\w+ title=(\S+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    """Its folder, which has the source, and in `installed` what pip has made of it."""
    folder = tmp_path_factory.mktemp("package")
    for name, text in TITLED_BLOCK.findall((CHECKOUT / "docs/reference/plugins.md").read_text()):
        (folder / name).write_text(text)
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "-t", folder / "installed", folder], check=True)
    (folder / "benchyard_tinyq.py").unlink()  # from here on, only the installed copy can be imported
    return folder


@pytest.fixture
def tinyq(package, tmp_path, monkeypatch):
    """The package is on Python's path, and the fake scheduler has the server `east`."""
    (tmp_path / "tinyq" / "east").mkdir(parents=True)
    monkeypatch.setenv("TINYQ_DIR", str(tmp_path / "tinyq"))
    monkeypatch.setenv("PATH", f"{CHECKOUT / 'tests/fakes/tinyq'}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(package / "installed"), prepend=os.pathsep)


def campaign(bench, site="server: east", run="echo ${{ n }}"):
    bench.write(f"""
        params: {{n: [1, 2]}}
        run: {run}
        site: tiny
        sites:
          tiny: {{provider: tinyq, python: {sys.executable}, poll: 0.1s, {site}}}
        """)


def test_it_runs_a_campaign_with_a_job_for_each_run(bench, tinyq):
    campaign(bench)
    assert "tinyq east submit benchyard-" in bench.cli("plan", "c.yaml", "--scripts").stdout
    bench.cli("run", "c.yaml")
    assert [bench.output(row) for row in bench.rows()] == ["1\n", "2\n"]
    assert [record["count"] for record in bench.journal("submitted")] == [1, 1]
    (cost,) = bench.status()["cost"]
    assert (cost["jobs"], cost["basis"]["node_hours"]) == (2, "estimate")
    assert 0 < cost["node_hours"] < 0.1


def test_without_the_ability_for_it_pinned_runs_are_refused_at_planning(bench, tinyq):
    bench.write("{run: x, resources: {hosts: [a]}, site: tiny, sites: {tiny: {provider: tinyq}}}")
    assert "the provider tinyq cannot ask for hosts by name" in bench.cli("plan", "c.yaml", status=2).stderr


def test_its_key_is_in_the_schema_and_is_checked_with_its_line(bench, tinyq):
    keys = json.loads(bench.cli("schema").stdout)["properties"]["sites"]["additionalProperties"]["properties"]
    assert keys["server"]["description"] == "For TinyQ: the server to use."
    campaign(bench, "server: [a, b]")
    assert re.search(r"c\.yaml:5:\d+: `server` must be a single value", bench.cli("plan", "c.yaml", status=2).stderr)


def test_its_jobs_are_cancelled_on_their_own_server_when_the_campaign_file_is_gone(bench, tinyq):
    campaign(bench, run="echo began >>log; sleep 305")
    controller = bench.start("run", "c.yaml")
    wait_for(lambda: len(bench.lines()) == 2, 60)
    controller.kill()
    finish(controller, -9)
    (bench.folder / "c.yaml").unlink()
    bench.cli("cancel", "results/c")
    assert " RUN " not in subprocess.check_output(["tinyq", "east", "list"], text=True)
    assert len(bench.journal("released")) == 1


@pytest.mark.timeout(600)
def test_it_passes_the_conformance_suite(package, tinyq, tmp_path):
    argv = [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path / 'suite'}", "test_tinyq.py"]
    done = subprocess.run(argv, cwd=package, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(r"\n\d\d passed(, 1 skipped)? in ", done.stdout), done.stdout
