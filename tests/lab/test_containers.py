"""Containers on real engines: Docker, Podman and Apptainer."""

import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest
from support.bench import kill, wait_for
from support.lab.labs import SCRIPTS, exported, script
from support.repositories import SPOILS_ITS_TREE, check_each_run_had_its_own_tree, with_two_revisions

from benchyard.agent.protocol.layout import PID_FILE

BUSYBOX = "localhost/benchyard-lab/busybox:1"
BASE = "localhost/benchyard-lab/base:1"
LAB_DIR = Path(os.environ.get("LAB_DIR", "/var/tmp/benchyard-lab")).resolve()
PYTHON_38 = next(iter([*Path.home().glob(".pyenv/versions/3.8.*/bin/python"), shutil.which("python3.8")]))
ALICE = 42001
IN_BUSYBOX = f"container: {{image: '{BUSYBOX}'}}\n"
WAITING = "run: echo waiting >> log; until [ -e go ]; do sleep 0.05; done\nteardown: sleep 0.3; echo down >> torn\n"


def docker(*arguments):
    return subprocess.run(["docker", *arguments], capture_output=True, text=True, check=True).stdout


def ours():
    return docker("ps", "-aq", "--filter", "label=benchyard.lease").split()


def campaign(bench, container, rest):
    """Write c.yaml, in the busybox image unless `container` says otherwise."""
    container = container if "build" in container else {"image": BUSYBOX, **container}
    bench.write(f"container: {json.dumps(container)}\n" + bench.write(rest).read_text())


def run(bench, rest, container=None, **options):
    campaign(bench, container or {}, rest)
    return bench.run(**options)


def said(bench, rows):
    """What runs printed, all of which must have passed."""
    assert [row["message"] for row in rows if row["status"] != "passed"] == []
    return [bench.output(row).strip() for row in rows]


def agent_of(bench):
    return json.loads(next(bench.results.glob(f"work/leases/*/{PID_FILE}")).read_text())["pid"]


@pytest.fixture(scope="module")
def docker_lab():
    """The engine's variables. Somebody else's container runs beside all the tests."""
    script("docker.sh", "down")
    script("docker.sh", "up")
    script("docker.sh", "exec", "docker", "run", "-d", "--pull=never", "--name", "other", BUSYBOX, "sleep", "9999")
    yield exported("docker.sh")
    script("docker.sh", "down")


@pytest.fixture
def engine(docker_lab, bench, monkeypatch):
    """Docker. A container left behind is a failure, and so is harm to the one that is not ours."""
    for name, value in docker_lab.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("DOCKER_CONTEXT", raising=False)
    yield docker_lab["DOCKER_HOST"]
    left = docker("ps", "-a", "--format", "{{.Names}} {{.State}}").splitlines()
    if ours():
        docker("rm", "-f", *ours())
    assert left == ["other running"]


@pytest.fixture
def alice(engine, lab, bench):
    """The site `front`, where a user who is not root may use the lab's engine. Gives the `container` keys for it."""
    socket = engine.removeprefix("unix://")
    root = Path(tempfile.mkdtemp(dir=LAB_DIR))
    for path in (socket, root):
        os.chown(path, ALICE, ALICE)
    bench.write(f"front: {lab.site('alice@front', f'root: {root}')}", "../config/benchyard/sites.yaml")
    yield {"engine": ["docker", "-H", engine]}
    not_hers = [path for path in root.rglob("*") if path.lstat().st_uid != ALICE]
    leases = list(root.glob("**/leases/*"))
    shutil.rmtree(root)
    assert not not_hers + leases


def test_time_and_memory_are_those_of_the_command_in_an_image_with_only_sh(bench, engine):
    rows = run(
        bench,
        """
        tasks:
          sleep: {run: sleep 0.05, repeat: 20}
          large: {run: dd if=/dev/zero of=/dev/null bs=100M count=1}
          busy: {run: "timeout 200 sh -c 'ulimit -t 1; while :; do :; done' || true"}
        """,
    )
    sleep, (large,), (busy,) = ([r["metrics"] for r in rows if r["task"] == t] for t in ("sleep", "large", "busy"))
    assert 0.05 <= min(metrics["wall_s"] for metrics in sleep) < 0.07
    assert max(metrics["max_rss_bytes"] for metrics in sleep) < 4 << 20
    assert 100 << 20 < large["max_rss_bytes"] < 104 << 20
    assert 0.5 < busy["user_s"] + busy["sys_s"] < 1.5


@pytest.mark.parametrize(("image", "shell", "piped"), [(BUSYBOX, "sh", "passed"), (BASE, "bash", "failed")])
def test_the_shell_is_bash_if_the_image_has_it_and_a_failed_step_never_passes(bench, engine, image, shell, piped):
    text = """
        tasks:
          shell: {run: 'if [ "$BASH_VERSION" ]; then echo bash; else echo sh; fi; cat'}
          step: {run: "false; true"}
          pipe: {run: "false | true"}
          missing: {run: [no-such-program]}
        """
    rows = run(bench, text, {"image": image})
    assert said(bench, rows[:1]) == [shell]
    assert [row["status"] for row in rows[1:]] == ["failed", piped, "failed"]
    assert rows[3]["exit_code"] == 127
    digest = docker("image", "inspect", "-f", "{{.Id}}", image).strip()
    assert [record["image"] for record in bench.journal("ended")] == [digest] * 4


def test_the_image_gives_its_environment_but_not_its_entrypoint_user_or_health_check(bench, engine, monkeypatch):
    monkeypatch.setenv("OUTSIDE", "leaked")
    recipe = f"""
        FROM {BUSYBOX}
        ENV COLOUR="deep blue" PATH=/opt/bin:/usr/bin PYTHONHOME=/nowhere LD_LIBRARY_PATH=/opt/lib
        USER nobody
        HEALTHCHECK --interval=10ms CMD touch /tmp/checked
        ENTRYPOINT ["false"]
        """
    bench.write(recipe, "image/Dockerfile")
    command = "run: sleep 0.3; echo $COLOUR $PATH $PYTHONHOME $LD_LIBRARY_PATH $OUTSIDE $(id -u) $(ls /tmp/checked)"
    rows = run(bench, command, {"build": "image"})
    assert said(bench, rows) == ["deep blue /opt/bin:/usr/bin /nowhere /opt/lib 0"]


def test_runs_and_slots_share_a_container_and_other_settings_get_another(bench, engine):
    text = """
        run: test -e /id || exit 9; cat /id; sleep 0.2
        host_setup: cat /proc/sys/kernel/random/uuid | tee -a log > /id
        repeat: 3
        tasks: {a: {}, b: {}, c: {container: {shm: 128M}}}
        """
    rows = run(bench, text, jobs=2)
    seen = {task: set(said(bench, [row for row in rows if row["task"] == task])) for task in "abc"}
    assert seen["a"] == seen["b"] != seen["c"]
    assert sorted([*seen["a"], *seen["c"]]) == sorted(bench.lines())


@pytest.mark.parametrize("recipe", ["Dockerfile", "Containerfile"])
def test_an_image_is_built_only_when_its_content_is_new(bench, engine, recipe):
    bench.write(f"FROM {BUSYBOX}\nCOPY word /word\n", f"my image/{recipe}")
    bench.write('#!/bin/sh\necho $1 >> "${0%/*}/calls"\nexec docker "$@"\n', "docker-spy").chmod(0o755)
    container = {"build": "my image", "engine": [str(bench.folder / "docker-spy")]}
    for word, builds in [("one", 1), ("one", 1), ("two", 2), ("one", 2)]:
        bench.write(word, "my image/word")
        assert said(bench, run(bench, "run: cat /word", container, fresh=True)) == [word]
        assert bench.lines("calls").count("build") == builds


def test_a_tag_that_has_moved_is_measured_again(bench, engine):
    for word, attempts in [("one", 1), ("one", 1), ("two", 2)]:
        bench.write(f"FROM {BUSYBOX}\nENV WORD={word}\n", "../image/Dockerfile")
        docker("build", "-q", "-t", "localhost/moving:dev", str(bench.folder.parent / "image"))
        assert said(bench, run(bench, "run: echo $WORD", {"image": "localhost/moving:dev"})) == [word]
        assert len(bench.journal("ended")) == attempts


def test_a_failing_build_shows_its_log(bench, engine):
    bench.write(f"FROM {BUSYBOX}\nRUN echo the compiler is $((6 * 7)) && false\n", "image/Dockerfile")
    campaign(bench, {"build": "image"}, "run: 'true'\nrepeat: 2")
    done = bench.cli("run", status=1)
    assert "2 runs failed: building the image: exit code 1" in done.stdout + done.stderr
    assert all("the compiler is 42" in bench.output(row, "setup.log") for row in bench.rows())


@pytest.mark.parametrize(
    ("container", "message"),
    [
        ({"image": "localhost/none:1", "options": "--pull never"}, "localhost/none:1 is not on this host"),
        ({"image": "localhost/Bad Name"}, "invalid reference format"),
        ({"mounts": ["nothing:/data"]}, "/nothing: it is not on this host"),
        ({"options": ["--bogus"]}, "the container did not start: unknown flag: --bogus"),
        ({"options": ["--memory", "lots"]}, 'the container did not start: invalid argument "lots"'),
        ({"options": ["--gpus", "all"]}, "the container did not start: could not select device driver"),
        ({"options": ["--user", "nobody"]}, "Only you or root can be its --user"),
    ],
)
def test_a_container_that_cannot_start_fails_its_runs_with_one_clear_message(bench, engine, container, message):
    rows = run(bench, "run: 'true'\nrepeat: 2", container)
    assert [row["cause"] for row in rows] == ["setup"] * 2
    assert rows[0]["message"] == rows[1]["message"]
    assert message in rows[0]["message"]


def test_an_image_without_sh_says_so(bench, engine):
    bench.write("FROM scratch\nCOPY Dockerfile /\n", "image/Dockerfile")
    (row,) = run(bench, "run: [/program]", {"build": "image"})
    assert row["cause"] == "setup"
    assert "/bin/sh: no such file" in row["message"]


def test_a_stopped_engine_is_found_before_any_run(bench, engine):
    campaign(bench, {"engine": f"docker -H unix://{bench.folder}/stopped.sock"}, "run: 'true'")
    assert "Cannot connect to the Docker daemon" in bench.cli("run", status=3).stderr


def test_every_step_of_a_task_runs_inside(bench, engine):
    bench.write("size=${{ 6 * 7 }}", "settings.in")
    bench.write("#!/bin/sh\necho from the venv\n", "made/bin/tool").chmod(0o755)
    with tarfile.open("venv.tar.xz", "w:xz") as archive:
        archive.add("made")
    text = """
        host_setup: echo set up > /marker
        activate: export SEEN="$(cat /marker)"
        tasks:
          first:
            venv: venv.tar.xz
            templates: {settings: settings.in}
            setup: (while :; do cp /marker /served; sleep 0.02; done) & until [ -e /served ]; do sleep 0.02; done
            run: echo $SEEN, $(tool), $(cat ${{ run.dir }}/settings) | tee ${{ run.dir }}/product
            teardown: cat /marker > log
          ranks:
            needs: [first]
            launch: per-rank
            resources: {ranks: 2}
            run: echo $RANK/$WORLD_SIZE $(cat /marker ${{ needs.first.dir }}/product)
        """
    rows = run(bench, text)
    first, ranks = rows
    assert said(bench, rows) == ["set up, from the venv, size=42", "0/2 set up set up, from the venv, size=42"]
    assert bench.output(ranks, "stdout.1").startswith("1/2 set up")
    assert bench.output(first, "settings") == "size=42"
    assert bench.lines() == ["set up"]
    assert not Path("/marker").exists()


def test_mounts_shared_memory_and_options_arrive_with_awkward_paths(bench, engine, monkeypatch):
    awkward = """a b,c='d' "e" $HOME (f)"""
    bench.write("mounted", f"{awkward}/data {awkward}/file")
    bench.write("beside", "inputs/file")
    bench.folder = bench.folder / awkward
    bench.results = bench.folder / "results" / "c"
    monkeypatch.chdir(bench.folder)
    container = {
        "mounts": [f"data {awkward}:/rw {awkward}", f"data {awkward}:/ro:ro", f".:{bench.folder}"],
        "shm": "200M",
        "options": ["--env", f"WORD={awkward}", "--pull=never"],
    }
    text = """
        inputs: [../inputs/file]
        run: |
          cat /ro/file ../inputs/file; touch /ro/no 2>/dev/null || echo; echo "$WORD" > "/rw $WORD/log"
          df -k /dev/shm | awk 'END {print $2}'; touch "$HOME/file"
        """
    rows = run(bench, text, container)
    assert said(bench, rows) == ["mountedbeside\n204800"]
    assert bench.lines(f"data {awkward}/log") == [awkward]
    bench.folder = bench.folder.parent


def test_monitors_run_on_the_host_while_the_command_is_inside(bench, engine):
    (row,) = run(
        bench,
        """
        run: dd if=/dev/zero of=${{ run.dir }}/f bs=1000000 count=20 conv=fsync; until [ -e seen ]; do sleep 0.05; done
        monitors: [disk, {outside: {run: 'command -v docker >/dev/null && echo 1; sleep 0.3; touch seen'}}]
        """,
    )
    assert row["metrics"]["outside_max"] == 1 and row["metrics"]["disk_write_bytes"] >= 19e6


def test_a_container_in_a_job_has_only_the_job_s_cpus(bench, engine, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    cpu = str(max(os.sched_getaffinity(0)))
    campaign(bench, {}, "run: grep Cpus_allowed_list /proc/self/status")
    bench.cli("run", prefix=["taskset", "-c", cpu])
    assert said(bench, bench.rows()) == [f"Cpus_allowed_list:\t{cpu}"]


def test_docker_accepts_several_gpus_by_uuid_and_then_lacks_only_their_driver(bench, engine, monkeypatch):
    bench.write("#!/bin/sh\necho 0, GPU-a; echo 1, GPU-b", "../bin/nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{bench.folder.parent}/bin:{os.environ['PATH']}")
    (row,) = run(bench, "run: 'true'\nresources: {gpus: 1}")
    assert "could not select device driver" in row["message"]


def test_a_memory_limit_gives_the_cause_oom(bench, engine):
    text = "params: {mb: [300, 10]}\nrun: dd if=/dev/zero of=/dev/null bs=${{ mb }}M count=1"
    rows = run(bench, text, {"options": "--memory 80m --memory-swap 80m"})
    assert [row["cause"] for row in rows] == ["oom", None]


def test_a_secret_reaches_the_run_but_no_command_line_file_or_inspection(bench, engine, monkeypatch):
    secret = os.urandom(12).hex()
    monkeypatch.setenv("TOKEN", secret)
    bench.write(IN_BUSYBOX + "secrets: [TOKEN]\nactivate: ':'\nsetup: echo $TOKEN; echo ${#TOKEN} > length\n" + WAITING)
    controller = bench.start("run")
    wait_for(bench.lines)
    seen = docker("inspect", *ours()) + subprocess.check_output(["ps", "-eww", "-o", "args"], text=True)
    Path("go").touch()
    seen += "".join(controller.communicate(timeout=60))
    seen += "".join(path.read_text(errors="replace") for path in bench.results.rglob("*") if path.is_file())
    assert bench.lines("length") == ["24"]
    assert secret not in seen
    (row,) = bench.rows()
    assert (row["status"], row["attempts"], bench.output(row, "setup.log")) == ("passed", 1, "*" * 24 + "\n")


def test_a_timeout_ends_the_whole_tree_inside(bench, engine):
    text = """
        run: (setsid sleep 101 &); sleep 101
        setup: ps -o args | grep -c '^sleep 101' >> log || true
        timeout: 0.3s
        repeat: 2
        """
    assert [row["cause"] for row in run(bench, text)] == ["timeout"] * 2
    assert bench.lines() == ["0", "0"]


def test_a_killed_container_costs_an_attempt_and_is_set_up_anew(bench, engine):
    bench.write(IN_BUSYBOX + "host_setup: touch /ready\nsetup: test -e /ready\nrepeat: 2\n" + WAITING)
    controller = bench.start("run", "-j", 2)
    wait_for(lambda: len(bench.lines()) == 2)
    docker("kill", *ours())
    wait_for(lambda: len(bench.lines()) == 4)
    wait_for(lambda: len(ours()) == 1)
    Path("go").touch()
    controller.communicate(timeout=60)
    assert [(row["status"], row["attempts"]) for row in bench.rows()] == [("passed", 2)] * 2


def test_what_a_killed_worker_left_inside_is_gone_before_the_next_attempt(bench, engine):
    bench.write(IN_BUSYBOX + "setup: test -e once || { touch once; kill -9 $PPID; exec sleep 102; }\n" + WAITING)
    controller = bench.start("run")
    wait_for(bench.lines)
    running = subprocess.check_output(["ps", "-eo", "args"], text=True).splitlines()
    Path("go").touch()
    controller.communicate(timeout=60)
    assert "sleep 102" not in running
    assert [(row["status"], row["attempts"]) for row in bench.rows()] == [("passed", 2)]


@pytest.mark.parametrize("python", ["3.8", "Debian's", "a virtualenv's"])
def test_the_agent_lends_the_container_whichever_python_it_runs_on(bench, engine, python):
    if python == "a virtualenv's":
        subprocess.run([sys.executable, "-m", "venv", "--copies", "--without-pip", "../env"], check=True)
    elif python == "3.8" and not PYTHON_38:
        pytest.skip("there is no Python 3.8")
    path = {"3.8": PYTHON_38, "Debian's": "/usr/bin/python3"}.get(python, bench.folder.parent / "env/bin/python")
    text = f"sites: {{here: {{provider: local, python: {path}}}}}\nactivate: export A=b\nrun: echo $A"
    assert said(bench, run(bench, text, site="here")) == ["b"]


@pytest.mark.parametrize("how", ["Ctrl-C", "Ctrl-C twice", "cancel"])
def test_an_interrupted_campaign_leaves_no_container(bench, engine, how):
    stubborn = "trap 'echo asked >> log' TERM; set +e; " if how == "Ctrl-C twice" else ""
    bench.write(IN_BUSYBOX + WAITING.replace("run: ", f"run: {stubborn}"))
    controller = bench.start("run")
    wait_for(bench.lines)
    if how == "cancel":
        bench.cli("cancel")
    else:
        os.killpg(controller.pid, signal.SIGINT)
    if stubborn:
        wait_for(lambda: "asked" in bench.lines())
        os.killpg(controller.pid, signal.SIGINT)
    controller.communicate(timeout=60)
    assert not ours()
    assert [row["status"] for row in bench.rows()] == ["cancelled"]
    assert stubborn or bench.lines("torn") == ["down"]


@pytest.mark.parametrize("during", ["build", "start"])
def test_ctrl_c_while_the_container_is_made_leaves_none(bench, engine, during):
    bench.write(f"FROM {BUSYBOX}\nRUN sleep 103\n", "image/Dockerfile")
    campaign(bench, {"build": "image"} if during == "build" else {}, WAITING)
    controller = bench.start("run")
    if during == "build":
        wait_for(lambda: "sleep 103" in docker("ps", "--no-trunc"))
    else:
        wait_for(lambda: any(command.startswith("docker run") for command in bench.processes().values()))
    controller.send_signal(signal.SIGINT)
    controller.communicate(timeout=60)
    assert controller.returncode == 130
    assert not ours()
    wait_for(lambda: "sleep 103" not in docker("ps", "-a", "--no-trunc"))


@pytest.mark.parametrize("victims", ["controller", "agent", "both", "everything"])
def test_after_kill_9_the_next_command_leaves_no_container(bench, engine, victims):
    bench.write(IN_BUSYBOX + WAITING)
    controller = bench.start("run")
    wait_for(bench.lines)
    agent = agent_of(bench)
    chosen = {"controller": [controller.pid], "agent": [agent], "both": [controller.pid, agent]}
    kill(chosen.get(victims) or bench.processes())
    if victims in ("agent", "both"):
        wait_for(lambda: bench.lines("torn"))
    if victims == "everything":
        wait_for(lambda: not ours())
    Path("go").touch()
    controller.communicate(timeout=60)
    bench.cli("run")
    assert not ours()
    assert [row["status"] for row in bench.rows()] == ["passed"]


def test_over_ssh_an_image_is_built_and_runs_as_the_user_with_a_home(bench, alice):
    bench.write(f"FROM {BUSYBOX}\nRUN echo built > /word\nUSER nobody\n", "image/Dockerfile")
    bench.write("sent", "data")
    text = """
        inputs: [data]
        run: |
          mkdir ~/.cache ${{ run.dir }}/out; cp data ${{ run.dir }}/out
          echo $(cat /word) $USER $(stat -c %u:%g ${{ run.dir }}/out/data)
        """
    rows = run(bench, text, {"build": "image", **alice}, site="front")
    assert said(bench, rows) == [f"built alice {ALICE}:{ALICE}"]
    assert bench.output(rows[0], "out/data") == "sent"


@pytest.mark.parametrize("killed", [False, True])
def test_what_a_containers_root_makes_is_handed_back(bench, alice, killed):
    text = """
        host_setup: mkdir /installed; mkdir -p ~/.cache/deep
        run: umask 077; mkdir ${{ run.dir }}/out; id -u > ${{ run.dir }}/out/who; echo $(cat ${{ run.dir }}/out/who)
        """
    if killed:
        text += "setup: mkdir -p ${{ run.dir }}/a/b; test ${{ run.attempt }} != 1 || kill -9 $PPID\n"
    rows = run(bench, text, {"options": ["--user", "root"], **alice}, site="front")
    assert said(bench, rows) == ["0"]
    assert bench.output(rows[0], "out/who") == "0\n"


@pytest.fixture(scope="module")
def podman_lab():
    """What goes before a command that is to find Podman."""
    script("podman.sh", "up")
    yield ["bash", SCRIPTS / "podman.sh", "exec"]
    script("podman.sh", "down")


def test_podman_builds_measures_recovers_and_cleans_up(bench, podman_lab):
    bench.write(f'FROM {BUSYBOX}\nCOPY word /\nENTRYPOINT ["false"]\n', "image/Containerfile")
    bench.write("built", "image/word")
    bench.write("mounted", """a b,"c"/word""")
    text = f"""
        container: {{engine: podman, options: [--pull=never, --memory=80m]}}
        tasks:
          sleep: {{container: {{image: '{BUSYBOX}'}}, run: sleep 0.05, repeat: 20}}
          built: {{container: {{build: image, mounts: ['a b,"c":/data:ro'], shm: 8M}}, run: cat /word /data/word}}
          large: {{container: {{image: '{BUSYBOX}'}}, run: dd if=/dev/zero of=/dev/null bs=300M count=1}}
          slow: {{container: {{image: '{BUSYBOX}'}}, run: sleep 100, timeout: 0.2s}}
          lost: {{container: {{image: '{BUSYBOX}', shm: 9M}}, run: 'test -e once || {{ touch once; kill -9 $PPID; }}'}}
          missing: {{container: {{image: 'localhost/none:1'}}, run: 'true'}}
          bad: {{container: {{image: '{BUSYBOX}', options: [--bogus]}}, run: 'true'}}
        """
    bench.write(text)
    bench.cli("run", "-j", 2, prefix=podman_lab, status=1)
    *sleeps, built, large, slow, lost, missing, bad = bench.rows()
    assert 0.05 <= min(row["metrics"]["wall_s"] for row in sleeps) < 0.07
    assert {row["attempts"] for row in sleeps} == {1}
    assert said(bench, [built]) == ["builtmounted"]
    assert (large["cause"], slow["cause"], lost["status"], lost["attempts"]) == ("oom", "timeout", "passed", 2)
    assert missing["message"] == "the image localhost/none:1 is not on this host, and may not be pulled"
    assert bad["message"] == "the container did not start: unknown flag: --bogus"
    digests = {record["image"] for record in bench.journal("ended") if record.get("image")}
    assert len(digests) == 2
    assert all("sha256:" in digest for digest in digests)
    assert not script("podman.sh", "exec", "podman", "ps", "-aq")


def test_podman_leaves_no_container_when_the_agent_is_killed_or_the_campaign_cancelled(bench, podman_lab):
    campaign(bench, {"engine": "podman"}, WAITING)
    command = [*podman_lab, sys.executable, "-m", "benchyard", "run"]
    controller = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    wait_for(bench.lines)
    agent = agent_of(bench)
    script("podman.sh", "exec", "kill", "-9", str(agent))
    wait_for(lambda: len(bench.lines()) == 2)
    wait_for(lambda: len(script("podman.sh", "exec", "podman", "ps", "-aq").split()) == 1)
    bench.cli("cancel", prefix=podman_lab)
    controller.wait(60)
    assert bench.lines("torn") == ["down"] * 2
    assert not script("podman.sh", "exec", "podman", "ps", "-aq")


@pytest.fixture
def apptainer(alice, lab):
    """Apptainer on the front end, and a SIF of the busybox image. With no FUSE there, it must unpack what it runs."""
    prefix = script("tools.sh", "apptainer").strip()
    lab.do("exec", "touch", "/etc/resolv.conf")
    command = ["env", f"PATH={prefix}/bin:/usr/bin", "apptainer"]
    return command, f"docker-archive:{LAB_DIR}/images/busybox.tar"


@pytest.mark.timeout(600)
def test_apptainer_runs_a_sif_or_what_it_can_convert_as_the_user(bench, lab, apptainer):
    command, archive = apptainer
    lab.do("exec", "-u", "alice", *command, "build", "--force", "/srv/shared/busybox.sif", archive)
    sif = LAB_DIR / "hpc" / "shared" / "busybox.sif"
    shutil.move(sif, "busybox.sif")
    bench.write("mounted", "a b,c/word")
    text = f"""
        inputs: [busybox.sif, 'a b,c']
        activate: export A=activated
        run: test ! -e /usr/bin/bash; touch ~/file; echo $A $(id -u) $(cat /data/word)
        tasks:
          sif: {{}}
          converted: {{container: {{image: '{archive}'}}}}
          sleep: {{run: sleep 0.05, repeat: 20}}
          slow: {{run: sleep 100, timeout: 0.2s}}
          missing: {{container: {{image: none.sif}}}}
        """
    container = {"image": "busybox.sif", "engine": command, "mounts": ["a b,c:/data:ro"], "options": ["--unsquash"]}
    first, converted, *sleeps, slow, missing = run(bench, text, container, site="front")
    assert said(bench, [first, converted]) == [f"activated {ALICE} mounted"] * 2
    assert 0.05 <= min(row["metrics"]["wall_s"] for row in sleeps) < 0.07
    assert slow["cause"] == "timeout"
    assert "none.sif is not on this host" in missing["message"]
    digest = hashlib.sha256(Path("busybox.sif").read_bytes()).hexdigest()
    assert f"sha256:{digest}" in [record.get("image") for record in bench.journal("ended")]
    wait_for(lambda: "benchyard-agent" not in lab.do("exec", "ps", "-eo", "args"), 10)


def test_the_process_monitor_reads_a_control_group_inside_the_container_s(bench, engine):
    """The memory is held for less than `every`, so only the kernel's own peak can show it."""
    (row,) = run(
        bench,
        """
        run: python3 -ISc 'held = b"x" * 200_000_000' && cat /proc/self/cgroup
        setup: python3 -ISc pass
        monitors: [{process: {every: 1h}}]
        """,
        {"image": BASE},
    )
    metrics = row["metrics"]
    own_groups = set(re.findall(r"/(benchyard-\d+-\w{8})", bench.output(row)))
    assert own_groups
    assert metrics["process_memory_bytes_max"] == pytest.approx(200_000_000, rel=0.05)
    used_s = metrics["process_cpu_percent_mean"] / 100 * metrics["wall_s"]
    assert used_s == pytest.approx(metrics["user_s"] + metrics["sys_s"], rel=0.5)
    # Other tests make and remove groups meanwhile.
    assert not [folder for folder, _, _ in os.walk("/sys/fs/cgroup") if Path(folder).name in own_groups]


def test_runs_are_pinned_in_a_container_unless_it_has_cpus_of_its_own(bench, engine):
    rest = """
        sites: {local: {slots: 2}}
        resources: {cpus: 1}
        repeat: 2
        run: |
          grep Cpus_allowed_list /proc/$$/status | cut -f2 | tee -a met
          until [ $(wc -l <met) = 2 ]; do sleep 0.05; done
    """
    assert len({int(cpu) for cpu in said(bench, run(bench, rest))}) == 2
    (bench.folder / "met").unlink()
    assert said(bench, run(bench, rest, {"options": ["--cpuset-cpus=1"]})) == ["1", "1"]


def test_a_run_in_a_container_gets_its_own_copy_of_a_git_revision(bench, engine):
    with_two_revisions(bench.folder)
    check_each_run_had_its_own_tree(bench, run(bench, SPOILS_ITS_TREE))


def test_a_service_runs_in_a_container_of_its_own_and_a_new_image_makes_its_runs_again(bench, engine):
    docker("tag", BUSYBOX, "localhost/server:1")
    (first,) = bench.run(
        """
        service:
          run: mkdir $SERVICE_DIR/www; echo "${BASH_VERSION:-no bash}" > $SERVICE_DIR/www/index.html;
            exec busybox httpd -f -p $SERVICE_PORT -h $SERVICE_DIR/www
          ready: {http: /}
          container: {image: "localhost/server:1"}
        container: {image: "localhost/benchyard-lab/base:1"}
        run: |
          exec 3<> /dev/tcp/$SERVICE_HOST/$SERVICE_PORT; printf 'GET / HTTP/1.0\\r\\n\\r\\n' >&3; tail -n 1 <&3
        """
    )
    assert said(bench, [first]) == ["no bash"]
    assert bench.run()[0]["started"] == first["started"]
    docker("tag", BASE, "localhost/server:1")
    assert bench.run()[0]["started"] > first["started"]
