"""A batch script becomes a campaign that runs it on its own kind of scheduler."""

from pathlib import Path

import pytest
import yaml
from support.import_samples import BATCH_SCRIPTS
from support.importing import SAVED_AS, imported, planned, refused, run_here


@pytest.mark.parametrize("provider", BATCH_SCRIPTS)
def test_each_kind_gets_a_site_of_its_own_scheduler(bench, provider):
    assert planned("sbatch", bench.write(BATCH_SCRIPTS[provider], "job.sh")) == [{}]
    text = Path("c.yaml").read_text()
    campaign = yaml.safe_load(text)
    assert campaign["sites"][campaign["site"]] == {"provider": provider} and "walltime: 01:30:00" in text
    assert (campaign["run"], campaign["modules"]) == ("/bin/bash ./job.sh", ["gcc/12", "openmpi"])


def test_the_script_runs_in_its_own_folder_with_its_own_interpreter(bench):
    bench.write("input", "my jobs/data")
    script = bench.write('#!/usr/bin/env sh\n#SBATCH -t 5\ncd /; cat "$SLURM_SUBMIT_DIR/data"', "my jobs/it's $a.sh")
    (row,) = run_here(bench, imported("sbatch", script)[0])
    assert bench.output(row) == "input"


def test_modules_that_a_list_cannot_name_are_left_to_the_script(bench):
    text, notes = imported("sbatch", bench.write("#SBATCH -t 5\nmodule use ~/mine\nmodule load a", "job.sh"))
    assert yaml.safe_load(text)["modules"] == [] and "go unnoticed" in notes


@pytest.mark.parametrize(("form", "cause"), [("crlf", "Windows line ends"), ("cr", "line ends"), ("utf-16", "UTF-8")])
def test_a_script_that_no_shell_could_run_is_refused_with_the_cause(bench, form, cause):
    Path("job.sh").write_bytes(SAVED_AS[form](BATCH_SCRIPTS["slurm"]))
    assert cause in refused("sbatch", "job.sh")


def test_a_plain_script_is_refused(bench):
    assert "no directive" in refused("sbatch", bench.write("echo", "job.sh"))
