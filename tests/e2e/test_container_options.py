"""What container engines are asked to do. The engine is a fake, which runs its commands on this machine."""

import os
from pathlib import Path

import pytest
from support import fake_engines
from support.fake_engines import DIGEST

from benchyard.agent.system.engines import device_options


@pytest.fixture
def calls(bench, monkeypatch):
    return fake_engines.install(bench, monkeypatch)


def run(bench, keys="", rest=""):
    text = f"container: {{image: 'localhost/app:1', {keys}}}\nrun: echo $CUDA_VISIBLE_DEVICES\n{rest}"
    return bench.run(text)[0]


@pytest.mark.parametrize(
    ("keys", "subcommand", "expected"),
    [
        ("engine: docker", "run", "--gpus all"),
        ("engine: docker, options: --gpus=1", "run", "--gpus=1"),
        ("engine: podman", "run", "--device nvidia.com/gpu=all"),
        ("engine: apptainer", "exec", "--nv"),
    ],
)
def test_a_run_that_asks_for_a_gpu_gets_the_engines_option_and_its_own_card(bench, calls, keys, subcommand, expected):
    assert bench.output(run(bench, keys, "resources: {gpus: 1}")) == "0\n"
    (words,) = calls(subcommand)
    assert f" {expected} " in " ".join(words)
    assert len([word for word in words if word.startswith(("--gpus", "--device", "--nv"))]) == 1


@pytest.mark.parametrize("as_link", [False, True])
def test_a_docker_that_is_podman_gets_podman_s_options(bench, calls, as_link):
    docker = bench.write('#!/bin/sh\necho "Emulate Docker CLI" >&2\nexec podman "$@"\n', "../bin/docker")
    if as_link:
        docker.unlink()
        docker.symlink_to("podman")
    assert run(bench, rest="resources: {gpus: 1}")["status"] == "passed"
    assert "nvidia.com/gpu=all" in calls("run")[0]


@pytest.mark.parametrize(
    ("vendor", "devices", "options"),
    [
        ("AMD", ["dri", "kfd"], []),
        ("Cambricon", ["cambricon_ctl", "cambricon_dev0", "cambricon_dev1"], []),
        ("Iluvatar", ["iluvatar0"], ["--privileged"]),
        ("Kunlunxin", ["xpu0", "xpuctrl"], []),
        ("MetaX", ["dri", "mxcd"], []),
    ],
)
def test_each_vendor_has_its_devices_passed_on_and_no_others(vendor, devices, options):
    words = device_options(vendor, ["null", "sda", *devices])
    unmounted = [word for word in words if not word.startswith(("--mount", "type=bind"))]
    assert unmounted == [f"--device=/dev/{name}" for name in devices] + options


def test_a_missing_image_is_pulled_once_and_run_by_its_id_on_the_hosts_network_with_no_gpu(bench, calls):
    assert run(bench, rest="repeat: 2")["status"] == "passed"
    assert calls("pull") == [["pull", "localhost/app:1"]]
    assert [record["image"] for record in bench.journal("ended")] == [DIGEST] * 2
    (line,) = map(" ".join, calls("run"))
    assert " sha256:1234 " in line
    assert " --network host " in line
    assert f" --user {os.getuid()}:{os.getgid()} " in line
    assert "--gpus" not in line


def test_options_replace_the_network_and_the_pull_policy(bench, calls):
    Path("../bin/pulled").touch()
    assert run(bench, "options: --net=none --pull always")["status"] == "passed"
    (words,) = calls("run")
    assert len(calls("pull")) == 1
    assert [word for word in words if word.startswith(("--net", "--pull", "always"))] == ["--net=none"]


def test_a_refused_pull_fails_the_run_in_the_engines_words(bench, calls):
    (row,) = bench.run("container: {image: localhost/private}\nrun: 'true'")
    assert row["cause"] == "setup"
    assert row["message"].startswith("pulling localhost/private")
    assert row["message"].endswith("pull access denied")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("options: -it", "Remove -it from its `options`"),
        ("options: --name=mine", "Remove --name=mine from its `options`"),
        ("options: --ipc host, shm: 1G", "`shm` has no effect with --ipc=host"),
    ],
)
def test_options_that_cannot_work_are_refused_before_the_engine_is_asked(bench, calls, keys, message):
    assert message in run(bench, keys)["message"]
    assert not calls("pull") + calls("run")


def test_a_missing_engine_is_found_before_any_run(bench):
    bench.write("container: {image: localhost/app, engine: no-such-docker}\nrun: 'true'")
    assert "no-such-docker does not work: it is not installed" in bench.cli("run", status=3).stderr


@pytest.mark.parametrize(
    ("dies", "cause", "attempts"),
    [("kill -9 $$", None, 2), ("echo 'exec format error' >&2; exit 126", "setup", 1)],
    ids=["killed", "cannot start"],
)
def test_a_worker_that_is_killed_as_it_enters_its_container_fails_no_run(bench, calls, dies, cause, attempts):
    first_exec = '[ "$1" = exec ] && mkdir "$0.died" 2>/dev/null'
    engine = bench.write(f'#!/bin/sh\nif {first_exec}; then {dies}; fi\nexec docker "$@"\n', "../bin/wrapped/docker")
    engine.chmod(0o755)
    row = run(bench, f"engine: [{engine}]")
    assert (row["cause"], row["attempts"]) == (cause, attempts)
