"""Small git repositories, and the campaigns that several tests run on them."""

import json
import os
import subprocess

import yaml

from support.bench import finish
from support.command_line import in_process

# The user's own settings must not reach these repositories. Submodules come from folders, which git forbids by default.
ENVIRONMENT = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ALLOW_PROTOCOL": "file",
    **{f"GIT_{role}_NAME": "Test" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_EMAIL": "test@example.invalid" for role in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{role}_DATE": "2026-03-01T12:00:00Z" for role in ("AUTHOR", "COMMITTER")},
}

# Each run shows the file `n` as it found it, and then spoils its tree.
SPOILS_ITS_TREE = """
    params: {rev: {git: [old, main]}}
    workdir: ${{ rev.dir }}
    run: ./show; cat link; echo spoilt > n; rm show
    warmup: 1
    repeat: 2
    """


class Repo:
    """A new git repository, whose branch is `main`."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self.git("init", "--quiet", "--initial-branch=main")

    def git(self, *arguments):
        command = ["git", *map(str, arguments)]
        done = subprocess.run(command, cwd=self.folder, env=os.environ | ENVIRONMENT, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self, subject="A change", **files):
        """Commit these files, and what is staged. Returns the id."""
        for name, text in files.items():
            path = self.folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(str(text))
            if str(text).startswith("#!"):
                path.chmod(0o755)
        if files:
            self.git("add", "--", *files)
        self.git("commit", "--quiet", "--allow-empty", "--message", subject)
        return self.git("rev-parse", "HEAD")


def with_two_revisions(folder):
    """For SPOILS_ITS_TREE."""
    repo = Repo(folder)
    (folder / "link").symlink_to("n")
    repo.git("add", "link")
    repo.commit(n="1\n", show="#!/bin/sh\ncat n\n")
    repo.git("tag", "old")
    repo.commit(n="2\n")
    return repo


def check_each_run_had_its_own_tree(bench, rows):
    outputs = [(row["params"]["rev"], row["status"], bench.output(row)) for row in rows]
    assert outputs == [("old", "passed", "1\n1\n")] * 2 + [("main", "passed", "2\n2\n")] * 2


def check_the_example_names_the_slow_commit(bench, site, bisected):
    """The example `commits`: 30 commits of a C program, of which one does 10% more work and one does not build."""
    in_process("init", "commits")
    log = subprocess.check_output(["git", "-C", "app", "log", "--format=%s:%H"], text=True)
    ids = dict(line.split(":") for line in log.splitlines())
    slow = ids["Allow for rounding in the square root"]
    _make_cheaper(bench.folder / "commits.yaml")

    every_commit = bench.start("run", "-q", "--set", "rev=v1.0..main", "--site", site, "-o", "every")
    found = json.loads(in_process("bisect", bisected, "--format", "json", "--site", site).stdout)
    assert (len(ids), found["commit"], found["skipped"]) == (30, slow, [ids["Rename the counter"]])
    assert 1.08 < found["ratio"] < 1.12

    finish(every_commit, 1)
    history = in_process("history", "every", "--over", "rev", "--metric", "divisions", "--format", "json")
    assert [(change["at"], change["verdict"]) for change in json.loads(history.stdout)] == [(slow[:7], "worse")]


def _make_cheaper(path):
    """A count needs no warm-up and no repeat. Most commits leave primes.c alone, so each source is compiled once."""
    campaign = yaml.safe_load(path.read_text())
    build = campaign["tasks"]["build"]
    build["run"] = (
        "cached=${{ run.dir }}/../primes-$(cksum < ${{ rev.dir }}/primes.c | tr -d ' ')\n"
        "if [ -e $cached ]; then exec ln $cached ${{ run.dir }}/primes; fi\n"
        + build["run"]
        + " && ln -f ${{ run.dir }}/primes $cached"
    )
    campaign["tasks"]["bench"] |= {"vars": {"below": 20000}, "warmup": 0, "repeat": 1}
    path.write_text(yaml.safe_dump(campaign))
