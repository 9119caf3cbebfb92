"""`reserve`, `exec`, `put`, `get` and `check` on this machine."""

import asyncio
import dataclasses
import json
import os
import signal
import socket
import threading

import pytest
from support.bench import kill, wait_for
from support.sites import site_of

import benchyard
from benchyard.display.host_checks import brief_table
from benchyard.providers.health import HostCheck

HOST = socket.gethostname()
AWKWARD = "a  'b' \"c\" $HOME `id` *"
CAMPAIGN = f"""
run: 'true'
sites:
  box:
    provider: local
    root: work
    vars: {{base: 10, port: '${{{{ base + host.rank }}}}', odd: {json.dumps(AWKWARD)}}}
"""
# Children that have left the session, or have dropped their environment.
FAMILY = "(setsid sleep 301 &); env -i BENCH_TEST=$BENCH_TEST sleep 301 & touch begun; sleep 301"


def sleepers(bench):
    return [pid for pid, line in bench.processes().items() if line.startswith("sleep 301")]


@pytest.fixture
def box(bench):
    bench.write(CAMPAIGN)
    with benchyard.reserve("box") as hosts:
        yield hosts


def test_a_reply_has_the_exit_code_and_both_streams(box):
    (reply,) = box.run("cat; echo out; printf 'err\\377' >&2; exit 4")
    assert dataclasses.astuple(reply) == (HOST, 4, "out\n", "err\ufffd") and not reply.ok and box.names == [HOST]
    with pytest.raises(dataclasses.FrozenInstanceError):
        reply.exit_code = 0
    commands = ["true", "false | true", "kill -9 $$", ["no-such-program"], ["/etc"]]
    assert [box.run(command)[0].exit_code for command in commands] == [0, 1, 137, 127, 126]


def test_placeholders_are_computed_and_arrive_as_exact_text(bench, box):
    script = "pwd; echo ${{ site.name }} ${{ port * 2 }} ${{ host.name }}; printf '%s\\n' ${{ odd }} '${{ odd }}'"
    assert box.run(script)[0].stdout.splitlines() == [str(bench.folder / "work"), f"box 20 {HOST}", AWKWARD, AWKWARD]
    assert box.run(["printf", "%s|", "${{ odd }}", "", "$HOME"])[0].stdout == f"{AWKWARD}||$HOME|"


def test_a_background_child_serves_later_commands_and_ends_with_the_block(bench):
    with benchyard.reserve() as hosts:
        assert hosts.run("(until [ -e go ]; do sleep 0.01; done; seq 99999; touch up; sleep 301) &")[0].ok
        assert hosts.run("touch go; until [ -e up ]; do sleep 0.01; done", timeout="30s")[0].ok
    assert not bench.processes()
    with pytest.raises(benchyard.SiteError, match="given back"):
        hosts.run("true")


def test_a_long_output_keeps_its_beginning_and_its_end(box):
    text = box.run("echo first; head -c 20000000 /dev/zero; echo last")[0].stdout
    assert text.replace("\0", "") == f"first\n\n[{20_000_011 - (16 << 20):,} bytes left out]\nlast\n"


def test_a_timeout_ends_the_whole_family(bench, box):
    (reply,) = box.run(FAMILY, timeout="300ms")
    assert (reply.exit_code, reply.stderr) == (124, "benchyard: timed out after 0.3 s\n")
    assert not sleepers(bench) and box.run("true")[0].ok


def test_the_walltime_ends_a_command_and_refuses_the_next(bench):
    with benchyard.reserve(walltime="300ms") as hosts:
        assert hosts.run("sleep 301", timeout="1h")[0].stderr == "benchyard: the walltime is over\n"
        with pytest.raises(benchyard.SiteError, match="walltime"):
            hosts.run("true")


def test_ctrl_c_ends_the_command_and_the_hosts_stay_usable(bench, box):
    def interrupt():
        wait_for(lambda: len(sleepers(bench)) == 3)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        box.run(FAMILY)
    assert not sleepers(bench) and box.run("true")[0].ok


def test_hosts_are_reserved_inside_a_running_event_loop(bench):
    async def cell():
        with benchyard.reserve("local", nodes=1) as hosts:
            return hosts.run("echo 1")

    assert asyncio.run(cell())[0].stdout == "1\n"


def test_files_go_into_the_root_and_come_back_under_the_hosts_name(bench, box):
    bench.write("echo ran > out/log", "app/go").chmod(0o755)
    bench.write("zero", "0.conf")
    box.put("app")
    box.put("${{ host.rank }}.conf", "etc/app.conf")
    box.put(["0.conf", bench.folder / "app"], "both")
    assert box.run("mkdir out; app/go; cat etc/app.conf both/0.conf; ls both/app")[0].stdout == "zerozerogo\n"
    box.get("out")
    box.get("out/log", "logs/${{ host.rank }}.txt")
    assert bench.lines(f"{HOST}/out/log") == bench.lines("logs/0.txt") == ["ran"]


def test_a_link_from_an_earlier_copy_leads_no_file_outside(bench, box):
    (bench.folder / "elsewhere").mkdir()
    box.run("ln -s ../../elsewhere out")
    box.get(".", "got")
    box.run("rm out; mkdir out; touch out/file")
    with pytest.raises(benchyard.SiteError, match="leads outside"):
        box.get("out", "got")
    assert os.listdir("elsewhere") == []


def test_bad_arguments_are_explained(bench, box):
    for action, message in [
        (lambda: benchyard.reserve("bx").__enter__(), 'Did you mean "box"'),
        (lambda: benchyard.reserve(nodes=2).__enter__(), '2 hosts are asked for, but the site "local" has 1'),
        (lambda: benchyard.reserve(nodes=0).__enter__(), "nodes: expected a whole number"),
        (lambda: benchyard.reserve(walltime=60).__enter__(), "walltime: .* Write it like 90s"),
        (lambda: box.run("echo ${{ host.rnak }}"), 'Did you mean "host.rank"'),
        (lambda: box.run(" "), "empty"),
        (lambda: box.run([]), "command"),
        (lambda: box.put("absent"), "cannot read absent"),
        (lambda: box.put(["a/x", "b/x"]), "2 copies would land on x"),
        (lambda: box.get(""), "the path is empty"),
    ]:
        with pytest.raises(benchyard.InputError, match=message):
            action()
    with pytest.raises(benchyard.SiteError, match=f"{HOST}: cannot copy absent: .*No such file"):
        box.get("absent")


def test_campaigns_that_differ_on_a_site_are_not_chosen_between(bench):
    bench.write(CAMPAIGN)
    bench.write(CAMPAIGN.replace("work", "other"), "d.yaml")
    with pytest.raises(benchyard.InputError, match=r"c\.yaml and d\.yaml differ"), benchyard.reserve("box"):
        pass
    assert bench.cli("exec", "--site", "box", "--campaign", "d.yaml", "pwd").stdout == f"{bench.folder}/other\n"


def test_exec_gives_one_hosts_output_as_it_is_and_leaves_its_background_alone(bench):
    done = bench.cli("exec", "sh", "-c", "sleep 301 & printf 'a\\033b'; echo c >&2; exit 7", status=1)
    assert (done.stdout, done.stderr) == ("a\033b", f"c\n{HOST}: exit code 7\n")
    kill(wait_for(lambda: sleepers(bench)))


def test_exec_ends_its_command_when_the_reader_leaves(bench):
    with bench.start("exec", "yes") as process:
        assert process.stdout.readline() == "y\n"
        process.stdout.close()
        assert process.wait() == 141 and process.stderr.read() == ""


def test_a_broken_engine_matters_only_to_a_campaign_with_containers(bench, monkeypatch):
    bench.write("#!/bin/sh\necho no daemon >&2; exit 1", "bin/docker").chmod(0o755)
    monkeypatch.setenv("PATH", str(bench.folder / "bin"))
    (found,) = json.loads(bench.cli("check", "--format", "json").stdout)
    assert [found[key] for key in ("site", "host", "ok", "root")] == ["local", HOST, True, str(bench.folder)]
    assert found["engines"] == {"docker": False} and f"{HOST}: docker does not work: no daemon" in found["warnings"][-1]
    bench.write("run: 'true'\ncontainer: {image: busybox}")
    assert f"Error: {HOST}: docker does not work: no daemon. Check" in bench.cli("check", status=3).stdout
    assert sorted(os.listdir()) == ["bin", "c.yaml"]


def test_many_hosts_share_a_row_per_state_with_the_worst_figures():
    facts = {"python": "3.8.1", "area": "/a", "clock_offset_s": 0, "gpus": [], "gpu_models": [], "busy_users": []}
    checks = [HostCheck(f"n{n}", {**facts, "free_bytes": n * 2e9, "load": n / 100, "cpus": 4}) for n in range(1, 41)]
    checks[6] = HostCheck("n7", problem="n7: away")
    lines = brief_table(site_of("local", "big"), checks, None).splitlines()
    heading, alike, _, _, fit, away = (" ".join(line.split()) for line in lines)
    assert heading == "Site big: 39 of 40 hosts usable" and away.startswith("n7 no contact -")
    assert (alike, fit) == ("python 3.8.1, root /a", "n[1-6,8-40] ok 2.000 GB +0.00 s - 0 0.4/4 none")


@pytest.mark.parametrize(
    ("users", "models", "fit"), [(["al", "al"], [], None), (["al", "bo"], ["NVIDIA H100 80GB"], 80)]
)
def test_the_table_of_hosts_fits_80_columns_and_loses_nothing(users, models, fit):
    facts = {"python": "3.11.2", "free_bytes": 8e10, "clock_offset_s": 0, "load": 0.5, "cpus": 64, "busy_users": []}
    facts.update(gpus=models, gpu_models=models, engines={"docker": None})
    roots = [f"/home/{user}/.cache/benchyard-1000" for user in users]
    text = brief_table(
        site_of("local", "s"), [HostCheck(f"node{n}", {**facts, "area": root}) for n, root in enumerate(roots)], fit
    )
    assert max(map(len, text.splitlines())) <= 80
    assert [word for word in (*roots, *models, "3.11.2", "docker", "0.5/64") if word not in text] == []


def test_a_file_with_several_sites_says_how_to_choose_one(bench):
    bench.write("a: {provider: local}\nb: {provider: local}", "two.yaml")
    assert (
        "Write --site two.yaml:NAME, with one of: a, b."
        in bench.cli("exec", "--site", "two.yaml", "true", status=2).stderr
    )
    assert bench.cli("exec", "--site", "two.yaml:b", "echo ${{ site.name }}").stdout == "b\n"
    assert 'unknown site "zz"' in bench.cli("exec", "--site", "two.yaml:zz", "true", status=2).stderr
    assert [row["site"] for row in bench.run("run: 'true'", site="two.yaml:b")] == ["b"]


def test_a_started_command_goes_on_beside_others_until_it_is_awaited_or_cancelled(bench):
    with benchyard.reserve("local") as hosts:
        waiting = hosts.start(f"until [ -e {bench.folder}/go ]; do sleep 0.02; done; echo done")
        endless = hosts.start("exec sleep 307")
        wait_for(lambda: "sleep 307 " in bench.processes().values())
        assert not waiting.done() and hosts.run(f"touch {bench.folder}/go")[0].ok
        assert waiting.result()[0].stdout == "done\n" and endless.cancel()
        wait_for(lambda: "sleep 307 " not in bench.processes().values())


def test_lines_are_passed_on_whole_while_the_command_runs(bench):
    seen = []

    def answer(host, line):
        seen.append((host, line))
        assert line != "café" or hosts.run("touch go")[0].ok

    script = r"printf 'caf\303'; sleep 0.05; printf '\251\r\n'; until rm go 2>/dev/null; do sleep 0.02; done"
    script += "; echo late >&2; printf last"
    with benchyard.reserve("local") as hosts:
        for call in (hosts.run, lambda *words, **options: hosts.start(*words, **options).result()):
            seen.clear()
            assert call(script, on_line=answer, timeout="60s")[0].stdout == "café\r\nlast"
            assert seen == [(HOST, "café"), (HOST, "late"), (HOST, "last")]
        seen.clear()
        hosts.run("head -c 3000000 /dev/zero", on_line=answer)
        assert len(seen) > 1 and sum(len(line) for _, line in seen) == 3_000_000
        with pytest.raises(benchyard.InputError, match="expected a function"):
            hosts.run("true", on_line="log.txt")


def test_an_error_in_the_function_for_lines_ends_the_command_on_every_host(bench):
    bench.write("a: {provider: local}\nb: {provider: local}\nboth: {provider: pool, sites: [a, b]}", "two.yaml")
    script = "if [ ${{ host.rank }} = 1 ]; then echo hello; fi; exec sleep 309"
    with benchyard.reserve("two.yaml:both") as hosts:
        for call in (hosts.run, lambda *words, **options: hosts.start(*words, **options).result()):
            with pytest.raises(ValueError, match="hello"):
                call(script, on_line=lambda _, line: int(line))
            wait_for(lambda: not any("sleep 309" in command for command in bench.processes().values()))
        assert [reply.ok for reply in hosts.run("true")] == [True, True]
