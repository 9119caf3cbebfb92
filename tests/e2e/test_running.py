"""What happens around and during a run on one machine."""

import itertools
import os
import resource
import shutil
import socket
import subprocess
import sys
import tarfile
from collections import Counter
from pathlib import Path

import pytest
from support.bench import most_at_once, until_started

import benchyard
from benchyard.agent.system import ports

SPAN = 'echo "+ $$" >> log; sleep 0.15; echo "- $$" >> log'


def span_beside_others(count):
    """Like SPAN, but no run ends before so many have started."""
    return SPAN.replace("sleep", f"{until_started(count)}; sleep")


def outcomes(rows):
    return [(row["status"], row["cause"]) for row in rows]


def test_time_and_memory_are_the_commands_own(bench):
    busy = "import time; x = bytearray(b'x') * 100_000_000\\nwhile time.process_time() < 0.3: pass"
    busy += "\\nprint(time.process_time())"
    true, sleep, python = (
        row["metrics"]
        for row in bench.run(f"""
        params:
          argv: [[/bin/true], [sleep, "0.2"], [{sys.executable}, -c, "{busy}"]]
        setup: sleep 0.1
        run: ["${{{{ argv }}}}"]
        """)
    )
    assert 100_000 < true["max_rss_bytes"] < 4_000_000
    assert sleep["wall_s"] >= 0.2
    assert sleep["user_s"] + sleep["sys_s"] < 0.05
    assert 100_000_000 < python["max_rss_bytes"] < 130_000_000
    own_cpu_s = float(bench.output(bench.rows()[2]))
    assert -0.01 < python["user_s"] + python["sys_s"] - own_cpu_s < 0.15
    assert not any(record.get("bounds") for record in bench.journal("ended"))


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_setting_the_date_during_a_run_changes_neither_its_time_nor_its_timeout(bench, monkeypatch):
    source = f"""
        #include <sys/syscall.h>
        #include <time.h>
        #include <unistd.h>
        int clock_gettime(clockid_t clock, struct timespec *now) {{
            int failed = syscall(SYS_clock_gettime, clock, now);
            if (clock == CLOCK_REALTIME && !access("{bench.folder}/later", F_OK)) now->tv_sec += 86400;
            return failed;
        }}
    """
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "date.so", bench.write(source, "date.c")], check=True)
    monkeypatch.setenv("LD_PRELOAD", str(bench.folder / "date.so"))
    (row,) = bench.run("timeout: 1h\nrun: touch later; sleep 0.1")
    (ended,) = bench.journal("ended")
    assert row["status"] == "passed" and row["metrics"]["wall_s"] < 3600 < ended["ended"] - ended["started"]


def test_a_run_with_no_output_leaves_no_file_and_one_line_leaves_two(bench):
    silent, talking = bench.run("params: {word: [/bin/true, hostname]}\nrun: ${{ word }}")
    assert silent["dir"] is None
    assert sorted(bench.results.glob("runs/*/**/*")) == [
        bench.results / talking["dir"] / name for name in ("", "stdout")
    ]


def test_one_run_at_a_time_unless_there_are_slots(bench):
    bench.run(f"repeat: 3\nrun: {SPAN}")
    assert most_at_once(bench.lines()) == 1
    Path("log").unlink()
    bench.run(f"repeat: 6\nrun: {span_beside_others(3)}", jobs=3, fresh=True)
    assert most_at_once(bench.lines()) == 3
    Path("log").unlink()
    bench.run(f"sites: {{local: {{slots: 2}}}}\nrepeat: 4\nrun: {span_beside_others(2)}", fresh=True)
    assert most_at_once(bench.lines()) == 2


@pytest.mark.parametrize("resources", ["exclusive: true", f"cpus: {len(os.sched_getaffinity(0))}", "gpus: 2"])
def test_runs_share_a_host_only_as_their_resources_allow(bench, resources):
    bench.run(f"sites: {{local: {{slots: 4, gpus: [0, 1]}}}}\nresources: {{{resources}}}\nrepeat: 3\nrun: {SPAN}")
    assert most_at_once(bench.lines()) == 1


def test_two_sites_on_one_machine_take_turns(bench):
    rows = bench.run(
        f"""
        sites: {{a: {{provider: local, vars: {{x: 1}}}}, b: {{provider: local, vars: {{x: 2}}}}}}
        repeat: 2
        run: {SPAN}; echo ${{{{ site.name }}}} ${{{{ x }}}}
        """,
        site=["a", "b"],
    )
    assert most_at_once(bench.lines()) == 1
    assert [(row["site"], bench.output(row)) for row in rows] == [("a", "a 1\n")] * 2 + [("b", "b 2\n")] * 2


def test_each_run_gets_gpus_of_its_own(bench, monkeypatch):
    bench.write("#!/bin/sh\nprintf '0, Card\\n1, Card\\n2, Card\\n3, Card\\n'", "bin/nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{bench.folder}/bin:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    rows = bench.run(
        """
        resources: {gpus: 2}
        repeat: 6
        run: |
          for gpu in ${CUDA_VISIBLE_DEVICES/,/ }; do mkdir held-$gpu; done
          echo + >> log; WAIT
          sleep 0.1; echo $CUDA_VISIBLE_DEVICES $CUDA_DEVICE_ORDER
          for gpu in ${CUDA_VISIBLE_DEVICES/,/ }; do rmdir held-$gpu; done
        """.replace("WAIT", until_started(2)),
        jobs=4,
    )
    assert {bench.output(row) for row in rows} == {"0,1 PCI_BUS_ID\n", "2,3 PCI_BUS_ID\n"}
    assert {row["status"] for row in rows} == {"passed"}


def test_only_the_gpus_that_the_environment_allows_are_given_out(bench, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,7")
    rows = bench.run("params: {n: [2, 3]}\nresources: {gpus: '${{ n }}'}\nrun: echo $CUDA_VISIBLE_DEVICES")
    assert bench.output(rows[0]) == "5,7\n"
    assert rows[1]["message"] == 'needs 3 GPUs, but the host has 2 (site "local")'


@pytest.mark.parametrize(
    ("resources", "reason"),
    [("nodes: 2", 'needs 2 hosts, but site "local" has 1'), ("cpus: 9999", "9999 CPUs"), ("memory: 900T", "memory")],
)
def test_a_point_too_big_for_the_site_is_skipped_with_its_reason(bench, resources, reason):
    bench.write(f"params: {{n: [1, 2]}}\nrun: 'true'\noverrides: [{{when: n == 2, resources: {{{resources}}}}}]")
    assert reason in bench.cli("run").stderr
    assert outcomes(bench.rows()) == [("passed", None), ("skipped", "infeasible")]


@pytest.mark.slow
def test_repeats_come_in_rounds_each_in_its_own_seeded_order(bench):
    def order(seed):
        Path("log").unlink(missing_ok=True)
        text = "params: {n: {from: 1, to: 8}}\nrepeat: 4\nwarmup: 1\nrun: echo ${{ run.repeat }} ${{ n }} >> log"
        assert len(bench.run(f"seed: {seed}\n{text}", fresh=True)) == 32
        return [tuple(map(int, line.split())) for line in bench.lines()]

    first = order(1)
    assert [repeat for repeat, _ in first] == sorted([0, 1, 2, 3, 4] * 8)
    rounds = [tuple(n for _, n in first[at : at + 8]) for at in range(0, 40, 8)]
    assert all(sorted(each) == list(range(1, 9)) for each in rounds)
    assert len(set(rounds)) == 5
    assert order(1) == first != order(2)


def test_each_run_has_a_seed_that_outlives_a_change_of_command(bench):
    before, after = (
        [int(bench.output(row)) for row in bench.run(f"params: {{n: [1, 2]}}\nrepeat: 3\nrun: {command}")]
        for command in ("echo ${{ run.seed }}", "printf %s ${{ run.seed }}")
    )
    assert len(set(before)) == 6
    assert before == after


def test_a_timeout_ends_the_whole_tree_before_the_slot_is_used_again(bench):
    rows = bench.run("""
        timeout: 300ms
        repeat: 2
        run: |
          for pid in $(cat pids 2>/dev/null); do if kill -0 $pid; then echo $pid >> log; fi; done
          sleep 100 & echo $! > pids
          (setsid env -i sleep 100 & echo $! >> pids)
          wait
        """)
    assert outcomes(rows) == [("failed", "timeout")] * 2
    assert rows[0]["message"] == "timed out after 0.3 s"
    assert bench.lines() == []
    assert not any(Path("/proc", pid).exists() for pid in bench.lines("pids"))


def test_a_command_that_ignores_term_is_killed(bench):
    (row,) = bench.run("timeout: 200ms\nrun: trap '' TERM; echo $$ > log; sleep 100")
    assert row["cause"] == "timeout"
    assert not any(Path("/proc", pid).exists() for pid in bench.lines())
    assert not bench.processes()


def test_a_run_ends_with_its_command_whatever_holds_its_output_or_wants_input(bench):
    (row,) = bench.run("run: sleep 100 & cat; echo done")
    assert bench.output(row) == "done\n"
    assert not bench.processes()


def test_commands_inherit_no_descriptor_and_no_ignored_signal(bench):
    descriptors, signals = bench.run(
        "params: {argv: [[ls, /proc/self/fd], [grep, -E, 'SigIgn|SigBlk', /proc/self/status]]}\nrun: ${{ argv }}"
    )
    assert bench.output(descriptors).split() == ["0", "1", "2", "3"]
    masks = [int(line.split()[1], 16) for line in bench.output(signals).splitlines()]
    assert [mask & 0x7FFFFFFF for mask in masks] == [0, 0]


@pytest.mark.parametrize(
    ("command", "cause", "code", "message"),
    [
        ("echo no luck >&2; exit 3", "exit", 3, "exit code 3: no luck"),
        ("kill -SEGV $$", "signal", None, "killed by SIGSEGV"),
        ("kill 0", "signal", None, "killed by SIGTERM"),
        ("false | true; echo unreachable", "exit", 1, "exit code 1"),
        ("no-such-program", "exit", 127, "no-such-program: command not found"),
        ("[no-such-program]", "exit", 127, "no-such-program: not found"),
    ],
)
def test_a_failure_has_its_cause(bench, command, cause, code, message):
    (row,) = bench.run(f"run: {command}")
    assert (row["status"], row["cause"], row["exit_code"]) == ("failed", cause, code)
    assert row["message"].endswith(message)


def test_a_script_without_a_first_line_is_still_read_by_bash(bench):
    bench.write("a=(x y); echo ${a[1]}", "script").chmod(0o755)
    assert bench.output(bench.run("run: ./script")[0]) == "y\n"


def test_a_retry_is_a_new_attempt_with_a_clean_folder(bench):
    lucky, hopeless = bench.run("""
        params: {needed: [3, 9]}
        retries: 2
        run: |
          test ! -e ${{ run.dir }}/marker; touch $BENCHYARD_RUN_DIR/marker
          echo attempt ${{ run.attempt }}; test ${{ run.attempt }} = ${{ needed }}
        """)
    assert (lucky["status"], lucky["attempts"], bench.output(lucky)) == ("passed", 3, "attempt 3\n")
    assert (hopeless["status"], hopeless["attempts"]) == ("failed", 3)
    assert len(list(bench.results.glob("runs/c/*/marker"))) == 6


def test_a_checkpoint_is_carried_into_the_next_attempt_and_times_add_up(bench):
    (row,) = bench.run("""
        checkpoint: true
        retries: 3
        workdir: ${{ run.dir }}
        run: sleep 0.1; echo step | tee -a state; test $(wc -l < state) = 3
        metrics: {doubled: {expr: 2 * wall_s}}
        """)
    assert (row["status"], row["attempts"]) == ("passed", 3)
    assert row["metrics"]["doubled"] == 2 * row["metrics"]["wall_s"] > 0.6
    assert bench.output(row) == bench.output(row, "attempt-1/stdout") == "step\n"
    (again,) = bench.run(fresh=True)
    assert again["attempts"] == 3
    assert again["dir"] != row["dir"]


def test_what_setup_starts_lives_until_teardown(bench):
    (row,) = bench.run("""
        setup: sleep 100 & echo $! > pid; (setsid sleep 100 & echo $! >> pid)
        run: kill -0 $(cat pid); sleep 100 &
        teardown: for pid in $(cat pid); do kill -0 $pid; done; echo down > log
        """)
    assert (row["status"], bench.lines()) == ("passed", ["down"])
    assert not bench.processes()


@pytest.mark.parametrize(
    ("steps", "cause", "log"),
    [
        ("setup: echo why >&2; false\nrun: echo ran >> log", "setup", ["down"]),
        ("run: echo ran >> log; false", "exit", ["ran", "down"]),
        ("run: sleep 100\ntimeout: 50ms", "timeout", ["down"]),
        ("run: echo ran >> log", "teardown", ["ran", "down"]),
    ],
)
def test_teardown_runs_whatever_happened_and_the_first_fault_is_the_cause(bench, steps, cause, log):
    assert outcomes(bench.run(f"{steps}\nteardown: echo down >> log; false")) == [("failed", cause)]
    assert bench.lines() == log


def test_host_setup_and_activate_run_once_per_distinct_text(bench):
    rows = bench.run(
        """
        params: {cc: [gcc, clang], n: [1, 2]}
        repeat: 2
        env: {N: "${{ n }}", LIST: a}
        host_setup: echo setup >> log; sleep 100 & echo $! > daemon
        activate: |
          echo activate ${{ cc }} >> log; echo $UNSET_VARIABLE
          export CC=${{ cc }} LIST=$LIST:b
          greet() { echo hello; }; export -f greet
        run: kill -0 $(cat daemon); echo $(greet) $CC $N $LIST
        """,
        jobs=2,
    )
    assert sorted(bench.lines()) == ["activate clang", "activate gcc", "setup"]
    assert [bench.output(row) for row in rows] == [f"hello {r['params']['cc']} {r['params']['n']} a:b\n" for r in rows]
    assert not bench.processes()


@pytest.mark.parametrize("step", ["host_setup: 'true'", "activate: 'true'"])
def test_every_run_gets_its_env_after_a_preparation(bench, step):
    rows = bench.run(f"{step}\nenv: {{A: fixed}}\nrepeat: 3\nrun: echo $A")
    assert [bench.output(row) for row in rows] == ["fixed\n"] * 3


@pytest.mark.parametrize("key", ["host_setup", "activate"])
def test_a_failed_preparation_is_tried_once_and_shows_its_own_words(bench, key):
    rows = bench.run(f"repeat: 3\n{key}: echo tried >> log; module load nothing\nrun: 'true'")
    assert outcomes(rows) == [("failed", "setup")] * 3
    assert "module: command not found" in rows[2]["message"]
    assert "module: command not found" in bench.output(rows[2], "setup.log")
    assert bench.lines() == ["tried"]


def test_limits_set_in_activate_hold_for_the_runs(bench):
    (row,) = bench.run("activate: ulimit -S -s 4000; ulimit -n 77\nrun: ulimit -s; ulimit -Hn")
    assert bench.output(row).split() == ["4000", "77"]


@pytest.mark.parametrize(
    ("text", "status", "words"),
    [
        ("warmup: 1\nrun: test -e f || { touch f; echo boom; false; }", 0, "warm-up of c failed, so a measured run"),
        ("env: {PATH: '$PATH:/x'}\nrun: /bin/true", 0, "c.yaml:1:13: $PATH is not expanded here"),
        ("run: seq 1000000 | head -1", 1, "Add `set +o pipefail`"),
    ],
)
def test_a_likely_surprise_is_pointed_out(bench, text, status, words):
    bench.write(text)
    assert words in bench.cli("run", status=status).stderr


def test_a_login_shell_can_be_asked_for(bench, monkeypatch):
    bench.write("module() { export LOADED=$2; }", "home/.bash_profile")
    monkeypatch.setenv("HOME", str(bench.folder / "home"))
    (row,) = bench.run("shell: bash -l\nactivate: module load gcc\nrun: [printenv, LOADED]")
    assert bench.output(row) == "gcc\n"


@pytest.mark.parametrize("venv", ["env", "env.tar.gz"])
def test_a_virtualenv_is_a_folder_or_a_tarball(bench, venv):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    bench.write(f"#!{bench.folder}/env/bin/python\nimport sys; print(sys.prefix)", "env/bin/tool").chmod(0o755)
    if venv != "env":
        with tarfile.open(venv, "w:gz") as archive:
            archive.add("env")
        shutil.rmtree("env")
    (row,) = bench.run(f"venv: {venv}\nrun: tool; echo $VIRTUAL_ENV")
    prefix, variable = bench.output(row).splitlines()
    assert prefix == variable
    assert Path(prefix).is_relative_to(bench.folder)


@pytest.mark.parametrize("members", [["../escaped"], ["link", "link/escaped"]])
def test_a_tarball_cannot_write_outside_its_folder(bench, members):
    with tarfile.open("env.tar", "w") as archive:
        for name in members:
            member = tarfile.TarInfo(name)
            if name == "link":
                member.type, member.linkname = tarfile.SYMTYPE, str(bench.folder)
            archive.addfile(member)
    (row,) = bench.run("venv: env.tar\nrun: 'true'")
    assert "would write outside its folder" in row["message"]
    assert not list(bench.folder.rglob("escaped"))


def test_a_tarball_that_is_cut_short_is_never_used(bench):
    bench.write("#!/bin/sh", "env/bin/tool").chmod(0o755)
    Path("env/large").write_bytes(os.urandom(100_000))
    os.truncate(shutil.make_archive("env", "gztar", "env"), 50_000)
    for _ in range(2):
        (row,) = bench.run("venv: env.tar.gz\nrun: tool", retry_failed=True)
        assert row["cause"] == "setup" and "not a whole tar archive" in row["message"]


def test_awkward_paths_and_values_arrive_as_they_are(bench, monkeypatch):
    value = "a 'b' \"c\" $(d) `e` \\ é\nf"
    folder = bench.folder / 'it\'s (a) $HOME "dir"'
    folder.mkdir()
    monkeypatch.chdir(folder)
    (folder / "in.txt").write_text("${{ v }}|${{ run.dir }}")
    results = benchyard.Campaign(
        params={"v": [value]},
        env={"V": "${{ v }}"},
        templates={"sub/out.txt": "in.txt"},
        run='printf "%s|" ${{ v }} "$V" "$PWD"; cat "${{ run.dir }}"/sub/out.txt',
    ).run()
    run_dir = results.path / results.rows()[0]["dir"]
    assert (run_dir / "stdout").read_text() == f"{value}|{value}|{folder}|{value}|{run_dir}"


def test_a_run_can_ask_for_a_free_port(bench):
    code = "import socket, sys; socket.socket().bind(('127.0.0.1', int(sys.argv[1]))); print(sys.argv[2])"
    (row,) = bench.run(f'run: [{sys.executable}, -c, "{code}", "${{{{ run.port }}}}", "${{{{ run.hosts }}}}"]')
    assert bench.output(row).split() == row["hosts"]


def test_a_port_that_is_taken_is_passed_over(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        taken = server.getsockname()[1]
        monkeypatch.setattr(ports, "_candidates", itertools.chain([taken], ports._candidates))
        found = ports.free_ports(2)
    assert taken not in found
    assert len(set(found)) == 2


def test_runs_that_share_a_host_get_different_ports(bench):
    rows = bench.run(
        "repeat: 3\nrun: echo ${{ run.port }} >> log; until [ $(wc -l < log) = 3 ]; do sleep 0.02; done", jobs=3
    )
    assert len(set(bench.lines())) == len(rows)


def test_a_secret_reaches_the_command_and_never_the_disk(bench, monkeypatch):
    bench.write("""
        secrets: [TOKEN]
        activate: echo $TOKEN
        run: |
          printf %s $TOKEN | wc -c
          grep -rlF $TOKEN results > log || true
          echo $TOKEN >&2; false
        """)
    assert "the secret TOKEN is not set" in bench.cli("run", status=2).stderr
    assert not bench.results.exists()
    monkeypatch.setenv("TOKEN", "hunter2-hunter2")
    shown = bench.cli("run", status=1).stderr + bench.cli("plan", "--scripts").stdout
    assert bench.output(bench.rows()[0]) == "15\n"
    assert bench.lines() == []
    assert "hunter2" not in shown
    assert not [path for path in bench.results.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


@pytest.mark.slow
def test_descriptor_use_stays_flat_and_slots_are_capped_with_a_message(bench):
    def limit():
        resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))

    bench.write("repeat: 400\nrun: /bin/echo x")
    assert "raise `ulimit -n`" in bench.cli("run", "-j", 100, preexec_fn=limit).stderr
    assert Counter(row["status"] for row in bench.rows()) == {"passed": 400}


def test_an_input_that_changes_meanwhile_stops_the_campaign_and_taints_no_result(bench):
    bench.write("old", "data")
    bench.write("inputs: [data]\nrepeat: 4\nrun: sleep 0.3; test ${{ run.repeat }} != 2 || echo new > data")
    with pytest.raises(benchyard.InputError, match="the input data changed during the campaign"):
        bench.run()
    assert [row["status"] for row in bench.rows()] == ["passed", "cancelled", "pending", "pending"]


def test_ranks_on_one_host_each_have_their_own_log_and_a_failing_one_is_named(bench):
    good, bad = bench.run("""
        params: {failing: [none, 2]}
        resources: {ranks: 3}
        launch: per-rank
        run: |
          echo $RANK/$WORLD_SIZE $LOCAL_RANK $NNODES
          if [ ${{ failing }} != none ]; then test $RANK != ${{ failing }}; sleep 100; fi
        """)
    assert [bench.output(good, name) for name in ("stdout", "stdout.2")] == ["0/3 0 1\n", "2/3 2 1\n"]
    assert bad["message"] == f"rank 2 on {bad['hosts'][0]}: exit code 1: 2/3 2 1"


def test_with_a_root_runs_work_there_and_their_files_are_brought_back(bench):
    rows = bench.run("""
        sites: {local: {root: scratch}}
        tasks:
          build: {run: "echo ${{ run.dir }} > ${{ run.dir }}/where"}
          use: {needs: build, run: "cat ${{ needs.build.dir }}/where; pwd"}
        """)
    where, workdir = bench.output(rows[1]).split()
    assert (Path(where).is_relative_to(bench.folder / "scratch"), workdir) == (True, str(bench.folder))
    assert bench.output(rows[0], "where") == f"{where}\n"
    assert not [path for path in Path("scratch").rglob("*") if path.is_file()]


def test_a_rehearsal_sets_up_and_tears_down_but_records_no_result(bench):
    bench.write("""
        tasks:
          build: {params: {n: [1, 2]}, setup: echo setup >> log, run: echo run >> log, teardown: echo teardown >> log}
          use: {needs: build, setup: "cat ${{ needs.build.dirs }}/app", run: "false", pass_patterns: never}
        """)
    assert "The rehearsal passed on 1 host" in bench.cli("run", "--rehearse").stderr
    assert bench.lines() == ["setup", "teardown"]
    assert not (bench.results / "journal.jsonl").exists()


def test_a_rehearsal_that_skips_a_run_does_not_say_that_it_passed(bench):
    bench.write("run: 'true'\ntasks: {small: {}, large: {resources: {nodes: 2}}}")
    last = bench.cli("run", "--rehearse").stderr.splitlines()[-1]
    assert last.startswith("The rehearsal is incomplete: it skipped 1 run")


def old_pythons():
    candidates = itertools.chain([shutil.which("python3.8")], Path.home().glob(".pyenv/versions/3.8*/bin/python"))
    for python in filter(None, [os.environ.get("BENCHYARD_TEST_PYTHON38"), *candidates]):
        if subprocess.run([python, "-V"], capture_output=True).stdout.startswith(b"Python 3.8"):
            yield python


def test_the_agent_runs_on_python_3_8(bench):
    python = next(old_pythons(), None)
    if not python and "BENCHYARD_TEST_PYTHON38" not in os.environ:
        pytest.skip("there is no Python 3.8 here")
    bench.write("", "env/bin/empty")
    shutil.make_archive("env", "gztar", "env")
    bench.write("${{ run.dir }}", "template")
    rows = bench.run(f"""
        sites: {{local: {{python: {python}}}}}
        params: {{command: ["true", "false", sleep 100]}}
        host_setup: "true"
        activate: export A=1
        venv: env.tar.gz
        templates: {{made: template}}
        setup: sleep 100 &
        teardown: "true"
        overrides: [{{when: command == 'sleep 100', timeout: 300ms}}]
        run: ${{{{ raw(command) }}}}
        """)
    assert outcomes(rows) == [("passed", None), ("failed", "exit"), ("failed", "timeout")]
    assert bench.journal("leased")[0]["facts"]["python"].startswith("3.8")


def test_the_first_run_keeps_what_host_setup_and_activate_said(bench):
    rows = bench.run("host_setup: echo installed\nactivate: echo loaded\nsetup: echo own\nrun: 'true'\nrepeat: 3")
    assert sorted(bench.output(row, "setup.log") for row in rows) == ["installed\nloaded\nown\n", "own\n", "own\n"]


def test_setup_can_keep_the_whole_environment_with_its_secrets_masked(bench, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2")
    (row,) = bench.run("secrets: TOKEN\nenv: {MAKEFLAGS: ''}\nactivate: export A=1\nsetup: env | sort\nrun: 'true'")
    assert {"A=1", "MAKEFLAGS=", "TOKEN=*******"} <= {*bench.output(row, "setup.log").splitlines()}
