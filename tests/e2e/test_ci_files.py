"""The `benchyard` commands of the example's CI files work in clones like those that GitHub and GitLab make."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support.bench import CHECKOUT
from support.repositories import Repo

pytestmark = pytest.mark.slow

# Its wall time is no measurement, so the commands are given the metric to use.
CAMPAIGN = """
params: {rev: {git: [main, HEAD]}}
run: cat ${{ rev.dir }}/n
metrics: {count: {regex: '\\d+', better: lower}}
repeat: 3
"""


def jobs(name):
    return yaml.safe_load((CHECKOUT / "examples/commits" / name).read_text())


def github_lines(name, job):
    steps = jobs(name)["jobs"][job]["steps"]
    return [step["run"] for step in steps if step.get("run", "").startswith("benchyard") and "if" not in step]


def carry_out(lines, folder, **variables):
    script = "\n".join(lines).replace("--fail-if-worse", "--metric count --fail-if-worse")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "HOME": str(folder.parent)} | variables
    return subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True)


@pytest.fixture
def origin(bench):
    repo = Repo(bench.folder / "origin")
    repo.commit(n=100, **{"bench.yaml": CAMPAIGN})
    return repo


def test_the_github_gate_fails_a_slower_pull_request(bench, origin):
    origin.git("checkout", "-q", "-b", "change")
    origin.commit(n=110)
    origin.git("checkout", "-q", "-b", "merge", "main")
    origin.git("merge", "--no-ff", "change", "-m", "Merge")
    origin.git("clone", "-q", "--depth=2", f"file://{origin.folder}", bench.folder / "clone")
    summary = bench.folder / "summary.md"
    done = carry_out(github_lines("github-gate.yml", "gate"), bench.folder / "clone", GITHUB_STEP_SUMMARY=str(summary))
    assert done.returncode == 1 and "The gate fails" in summary.read_text(), done.stderr


def test_the_gitlab_gate_passes_a_merge_request_within_the_limit(origin):
    base = origin.git("rev-parse", "HEAD")
    origin.commit(n=101)
    done = carry_out(jobs("gitlab-ci.yml")["bench-gate"]["script"], origin.folder, CI_MERGE_REQUEST_DIFF_BASE_SHA=base)
    assert done.returncode == 0 and "The gate passes" in done.stderr, done.stderr


def test_the_nightly_job_draws_its_trend_from_the_first_night(origin):
    lines = github_lines("github-nightly.yml", "nightly")
    assert lines == jobs("gitlab-ci.yml")["bench-nightly"]["script"]
    done = carry_out(lines, origin.folder)
    assert done.returncode == 0 and (origin.folder / "trend.png").read_bytes().startswith(b"\x89PNG"), done.stderr
