"""An example that is run as written stays on this machine."""

import shutil

import pytest
from support.bench import CHECKOUT
from support.command_line import in_process

import benchyard
from benchyard.api.source import CampaignSource

EXAMPLES = sorted(path.stem for path in CHECKOUT.glob("examples/*/*.yaml") if path.stem == path.parent.name)
REMOTE_PROGRAMS = ("ssh", "scp", "kubectl", "sbatch", "oarsub", "bsub", "qsub", "sudo")


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """The file in which fakes record their calls. Only shells and git are real, so what is measured fails at once."""
    folder = tmp_path / "only"
    folder.mkdir()
    for name in ("sh", "bash", "git"):
        (folder / name).symlink_to(shutil.which(name))
    for name in REMOTE_PROGRAMS:
        (folder / name).write_text(f'#!/bin/sh\necho {name} "$@" >>{tmp_path}/calls\nexit 255\n')
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))
    return tmp_path / "calls"


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_no_example_contacts_a_host_unless_a_site_is_chosen(bench, calls, name):
    in_process("init", name)
    plan = CampaignSource.from_file(f"{name}.yaml").planner(None, None, None).build()
    assert {point.site for point in plan.points} <= {"local"}  # a search has no points yet
    results = benchyard.load(f"{name}.yaml").run(repeat=1)
    assert {row["site"] for row in results.rows() if row["status"] in ("passed", "failed")} == {"local"}
    assert not calls.exists(), calls.read_text()


@pytest.mark.slow
def test_the_fake_records_a_call(bench, calls):
    in_process("init")
    bench.cli("check", "--hosts", "127.0.0.1", status=3)
    assert "127.0.0.1" in calls.read_text()
