"""Deploying an image on a job's hosts, with a fake of kadeploy3 and of ssh."""

import asyncio
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support.oar_replies import (
    oar,
    oar_front,
)

from benchyard.providers.base import (
    Job,
    SubmitRejectedError,
)
from benchyard.providers.grid5000.kadeploy import Deploy

KADEPLOY = Path(__file__).parents[1] / "fakes/kadeploy"


class FakeKadeploy:
    """Deploys on the hosts a, b, c and d, which are named by one string of those that are meant."""

    def __init__(self, state):
        self.state = state

    def deploy(self, image="debian12-nfs", faults=None, **settings):
        (self.state / "faults.json").write_text(json.dumps(faults or {}))
        job = Job("7", "by-1", "running", hosts=("a", "b", "c", "d"))
        return "".join(asyncio.run(oar(deploy=Deploy(image, **settings)).prepare(oar_front(), job)))

    def calls(self):
        return ["".join(json.loads(line)["nodes"]) for line in (self.state / "calls.jsonl").read_text().splitlines()]


@pytest.fixture
def kadeploy(tmp_path, monkeypatch):
    monkeypatch.setenv("FAKE_KADEPLOY", str(tmp_path))
    monkeypatch.setenv("PATH", f"{KADEPLOY}:{KADEPLOY / 'no-root'}:{os.defpath}:{os.environ['PATH']}")
    return FakeKadeploy(tmp_path)


def test_only_failed_nodes_are_deployed_again(kadeploy, caplog):
    assert kadeploy.deploy(faults={"b": ["ko"] * 3, "c": ["lost"], "d": ["mute", "ko"]}) == "acd"
    assert kadeploy.calls() == ["abcd", "bcd", "bd"]
    assert "going on without b (Reboot timed out)" in caplog.text


@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="ssh-keygen is not installed")
def test_deployed_nodes_get_each_other_s_public_keys_once_and_keep_the_user_s(kadeploy, caplog):
    kadeploy.deploy(faults={"d": ["ko"]}, tries=1)
    homes = [kadeploy.state / "nodes" / node / ".ssh" for node in "abcd"]
    (homes[0] / "authorized_keys").write_text("mine, with no line end")
    kadeploy.deploy()
    kadeploy.deploy()
    keys = [(home / "benchyard.pub").read_text().strip() for home in homes]
    assert (homes[0] / "authorized_keys").read_text().splitlines() == ["mine, with no line end", *keys]
    assert (homes[1] / "authorized_keys").read_text().splitlines() == keys
    assert len(set(keys)) == 4
    assert (homes[1] / "config").read_text().count("Host a b c d") == 1
    assert "not set up" not in caplog.text
    (homes[2] / "benchyard.pub").unlink()
    assert kadeploy.deploy() == "abcd"
    assert "is not set up on c: cat: " in caplog.text


def test_nodes_that_have_the_image_are_skipped_until_it_changes(kadeploy, tmp_path):
    (image := tmp_path / "image.yaml").write_text("version: 1")
    assert kadeploy.deploy(str(image), {"b": ["ko"]}, tries=1) == "acd"
    assert kadeploy.deploy(str(image)) == kadeploy.deploy(str(image)) == "abcd"
    image.write_text("version: 2")
    kadeploy.deploy(str(image))
    assert kadeploy.calls() == ["abcd", "b", "abcd"]
    enter = oar(deploy=Deploy("x")).enter(Job("7", "by-1", "running"), "b", {})
    assert subprocess.check_output([*enter, "sh"], input="cat deployed", text=True) == f"{image}\n"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (
            {"faults": {"a": ["mute"]}, "tries": 1, "min_nodes": 4},
            "3 of 4 nodes.*" + re.escape("a (ssh as root fails)"),
        ),
        ({"faults": {"refuse": "You do not have sufficient rights"}}, "sufficient rights"),
        ({"image": "nope"}, "nope does not exist"),
        ({"options": ("--nope",)}, "--nope"),
    ],
)
def test_a_deployment_that_cannot_serve_is_an_error(kadeploy, settings, words):
    with pytest.raises(SubmitRejectedError, match=words):
        kadeploy.deploy(**settings)
