"""Campaigns on real SSH hosts."""

import hashlib
import json
import os
import re
import shutil
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest
from support.bench import kill, wait_for
from support.fake_host import CPU, FakeHost
from support.lab import known_load
from support.lab.labs import SCRIPTS, install
from support.repositories import SPOILS_ITS_TREE, check_each_run_had_its_own_tree, with_two_revisions

import benchyard
from benchyard.transport.agent_program import shipped

WAIT = "touch /tmp/waiting-$TOKEN; until [ -e /srv/shared/go-$TOKEN ]; do sleep 0.05; done"
# Any host may get these warnings on a loaded machine. A slow answer looks like a clock that is off.
OF_A_BUSY_HOST = re.compile(r"Warning: node[1-4]: (it is busy with|its clock is off)")


@pytest.fixture
def token():
    return os.urandom(4).hex()


def logins(lab, node):
    return int(lab.on(node, "grep -c 'Accepted publickey' /var/log/sshd.log || true"))


def refused_logins(lab, node):
    return int(lab.on(node, "grep -c 'Connection closed by authenticating user' /var/log/sshd.log || true"))


def waiting(lab, token):
    return [node for node in lab.nodes if lab.on(node, f"ls /tmp | grep waiting-{token} || true")]


def shared_lines(lab, name):
    return lab.on("node1", f"cat /srv/shared/{name} 2>/dev/null || true").splitlines()


def one_result_each(bench):
    rows = bench.rows()
    assert {row["status"] for row in rows} == {"passed"}
    assert Counter(r["id"] for r in bench.journal("ended") if not r.get("again")) == {row["id"]: 1 for row in rows}
    return rows


def test_the_compression_campaign_survives_a_crashed_host_and_a_cut_one(bench, lab):
    bench.cli("init")
    bench.write(lab.site(more="lost_after: 2s"), "../rack.yaml")
    controller = bench.start("run", "compress.yaml", "--site", "../rack.yaml", "-o", "results/c", "--repeat", 6)
    wait_for(lambda: (bench.results / "journal.jsonl").exists() and len(bench.journal("ended")) > 8)
    controller.send_signal(signal.SIGSTOP)  # or the campaign might end before the faults
    lab.do("crash", "node2")
    lab.do("cut", "node3")
    controller.send_signal(signal.SIGCONT)
    wait_for(lambda: any(r.get("hosts") == ["node2"] and r.get("cause") == "lost" for r in bench.journal("ended")), 60)
    lab.do("heal", "node3")
    messages = controller.communicate(timeout=180)[1]
    assert controller.returncode == 0, messages
    assert "node2 stays away" in messages
    for row in one_result_each(bench):
        tool, level = row["params"].values()
        if row["repeat"] == 1:
            expected = len(subprocess.run([tool, f"-{level}", "-c", "corpus.txt"], capture_output=True).stdout)
        assert row["metrics"]["bytes"] == expected
    lab.do("up")
    bench.cli("cancel", "results/c")
    assert len(bench.journal("leased")) == len(bench.journal("released"))


def test_every_host_works_over_one_connection_and_nothing_stays_but_the_inputs(bench, lab):
    before = [logins(lab, node) for node in lab.nodes]
    bench.write("some data", "data/in.txt")
    rows = bench.run("inputs: [data]\nrepeat: 60\nrun: sleep 0.02; cat data/in.txt; hostname", site="rack")
    assert [bench.output(row) for row in rows] == [f"some data{row['hosts'][0]}\n" for row in rows]
    assert {row["hosts"][0] for row in rows} == set(lab.nodes)
    assert [logins(lab, node) for node in lab.nodes] == [count + 1 for count in before]
    root = next(record["root"] for record in bench.journal("leased") if record["target"]["host"] == "node1")
    assert [Path(path).name for path in lab.on("node1", f"find {root} -type f").split()] == ["in.txt"]


def test_more_runs_at_once_than_sshd_allows_sessions_share_one_login_and_leave_no_master(bench, lab, token):
    sharing = f"ControlMaster auto\nControlPersist yes\nControlPath /tmp/master-{token}"
    bench.write(f"{sharing}\nInclude {lab.ssh_config}", "ssh_config")
    before, log = logins(lab, "node1"), f"/tmp/met-{token}"
    rows = bench.run(f"""
        sites: {{s: {{provider: ssh, hosts: alice@node1, ssh_options: [-F, ssh_config], slots: 12}}}}
        site: s
        repeat: 12
        timeout: 60s
        run: echo >> {log}; until [ $(wc -l < {log}) = 12 ]; do sleep 0.2; done
        """)
    assert {row["status"] for row in rows} == {"passed"} and logins(lab, "node1") == before + 1
    assert not Path(f"/tmp/master-{token}").exists()


def test_an_input_crosses_the_network_once_per_content_and_host(bench, lab):
    def received():
        return int(lab.on("node1", "cat /sys/class/net/eth0/statistics/rx_bytes"))

    content = os.urandom(5_000_000)
    Path("big").write_bytes(content)
    bench.write("#!/bin/sh\nsha256sum big; cat ../outside", "tool").chmod(0o755)
    text = f"sites: {{one: {lab.site('alice@node1')}}}\ninputs: [big, tool, ../outside]\nrepeat: 2\nrun: ./tool"
    for version, least, most in (("first", 5e6, 6e6), ("second", 0, 1e6)):
        bench.write(version, "../outside")
        before = received()
        rows = bench.run(text, site="one")
        assert {bench.output(row) for row in rows} == {f"{hashlib.sha256(content).hexdigest()}  big\n{version}"}
        assert least < received() - before < most + len(shipped(compiled=True))


def test_what_a_run_leaves_comes_back_whole(bench, lab):
    (row,) = bench.run(
        r"""
        workdir: ${{ run.dir }}
        run: |
          head -c 3500000 /dev/urandom > big; sha256sum big
          mkdir -p 'a b/empty'; printf x > 'a b/$(odd)'; printf y > $'caf\xe9'; chmod +x big
          ln -s /etc out; mkfifo pipe
        """,
        site="rack",
    )
    folder = bench.results / row["dir"]
    assert bench.output(row).split()[0] == hashlib.sha256((folder / "big").read_bytes()).hexdigest()
    assert os.access(folder / "big", os.X_OK)
    assert (folder / "a b/empty").is_dir()
    assert (bench.output(row, "a b/$(odd)"), bench.output(row, os.fsdecode(b"caf\xe9"))) == ("x", "y")
    assert os.readlink(folder / "out") == "/etc"


def test_results_are_not_reused_for_other_hosts_or_after_an_upgrade_there(bench, lab, token):
    def run(hosts, **options):
        text = f"sites: {{s: {lab.site(hosts)}}}\nsite: s\nrun: /tmp/tool-{token}\nmetrics: {{n: '\\d+'}}"
        return [(*row["hosts"], row["metrics"]["n"]) for row in bench.run(text, **options)]

    def install_tool(node, number):
        lab.on(node, f"printf '#!/bin/sh\\necho {number}' > /tmp/tool-{token}; chmod 755 /tmp/tool-{token}")

    install_tool("node1", 1)
    install_tool("node2", 2)
    assert run("alice@node1") == run("alice@node[1-2]") == [("node1", 1)]
    assert run("alice@node2") == [("node2", 2)]
    install_tool("node2", 3)
    with pytest.raises(benchyard.InputError, match=f"/tmp/tool-{token} on node2"):
        run("alice@node2")
    assert run("alice@node2", fresh=True) == [("node2", 3)]


def test_a_build_is_made_once_and_copied_to_the_hosts_that_need_it(bench, lab):
    rows = bench.run(
        """
        tasks:
          build: {site: local, run: "cp /bin/hostname ${{ run.dir }}/app"}
          measure: {needs: build, repeat: 8, run: "sleep 0.2; ${{ needs.build.dir }}/app"}
          merge: {needs: measure, run: "for d in ${{ needs.measure.dirs }}; do cat $d/stdout; done"}
        """,
        site="rack",
    )
    assert Counter(bench.output(rows[-1]).split()) == Counter(row["hosts"][0] for row in rows[1:-1])
    assert len({row["hosts"][0] for row in rows[1:-1]}) == 4


def test_awkward_values_roots_and_secrets_arrive_as_they_are(bench, lab, monkeypatch):
    value, root = "a 'b' \"c\" $(d) `e` \\ é\nf", '/scratch/it\'s (a) "root"'
    monkeypatch.setenv("TOKEN", "hunter2 $(x) 'y'")
    site = {"provider": "ssh", "hosts": "alice@node1", "ssh_options": ["-F", lab.ssh_config], "root": root}
    (row,) = (
        benchyard.Campaign(
            name="c",
            sites={"one": site},
            site="one",
            params={"v": [value]},
            secrets="TOKEN",
            run="""printf '%s|' ${{ v }} "${{ run.dir }}" ${#TOKEN}
            printenv TOKEN | grep -rlsFf - /scratch /proc/*/cmdline || true""",
        )
        .run()
        .rows()
    )
    said, folder, length, found = bench.output(row).split("|")
    assert (said, length) == (value, "16")
    assert folder.startswith(root)
    assert found == ""


def test_a_host_takes_the_next_run_as_soon_as_it_is_free(bench, lab, token):
    rows = bench.run(
        f"""
        sites: {{two: {lab.site("alice@node[1-2]")}}}
        repeat: 200
        timeout: 200s
        run: |
          echo >> /srv/shared/count-{token}
          if [ ${{{{ run.repeat }}}} = 40 ]; then
            until [ $(wc -l < /srv/shared/count-{token}) = 200 ]; do sleep 0.1; done
          fi
        """,
        site="two",
    )
    assert {(row["status"], row["attempts"]) for row in rows} == {("passed", 1)}


def test_j_caps_the_runs_of_all_hosts_together_and_each_host_warms_up(bench, lab, token):
    log = f"/srv/shared/log-{token}"
    run = f"echo + $(hostname) ${{{{ run.repeat }}}} >> {log}; sleep 0.3; echo - >> {log}"
    bench.run(f"warmup: 1\nrepeat: 6\nrun: {run}", site="rack", jobs=2)
    lines = shared_lines(lab, f"log-{token}")
    depth = [sum(1 if line[0] == "+" else -1 for line in lines[:at]) for at in range(len(lines))]
    assert max(depth) == 2
    starts = [line.split()[1:] for line in lines if line[0] == "+"]
    for host in {host for host, _ in starts}:
        repeats = [repeat for name, repeat in starts if name == host]
        assert (repeats[0], repeats.count("0")) == ("0", 1)


def start_waiting(bench, lab, token, site, more=""):
    bench.write(f"sites: {{s: {site}}}\nsite: s\nenv: {{TOKEN: '{token}'}}\n{more}\nrun: echo early; {WAIT}; hostname")
    controller = bench.start("run")
    wait_for(lambda: waiting(lab, token) and bench.rows()[0]["status"] != "pending")
    return controller


def go(lab, token):
    lab.on("node1", f"touch /srv/shared/go-{token}")


@pytest.mark.parametrize("fault", ["ssh killed", "cut"])
def test_a_dropped_link_does_not_end_a_run(bench, lab, token, fault):
    controller = start_waiting(bench, lab, token, lab.site("alice@node1", "lost_after: 5s"))
    wait_for(lambda: bench.cli("logs").stdout == "early\n")
    if fault == "cut":
        lab.do("cut", "node1")
        go(lab, token)
        wait_for(lambda: "node1:" in controller.stderr.readline(), 60)
        lab.do("heal", "node1")
    else:
        kill(pid for pid, command in bench.processes().items() if command.startswith("ssh "))
        go(lab, token)
    controller.communicate(timeout=60)
    (row,) = one_result_each(bench)
    assert (row["attempts"], bench.output(row)) == (1, "early\nnode1\n")


def test_a_host_that_returns_is_used_again_and_its_late_result_is_kept_but_not_counted(bench, lab, token):
    bench.write(f"""
        sites: {{s: {lab.site("alice@node[1-2]", "lost_after: 1s")}}}
        site: s
        env: {{TOKEN: '{token}'}}
        tasks:
          first:
            repeat: 2
            run: {WAIT}; hostname
          second:
            needs: first
            repeat: 2
            run: touch /srv/shared/$TOKEN-$(hostname); until [ -e /srv/shared/$TOKEN-node2 ]; do sleep 0.1; done
        """)
    controller = bench.start("run")
    wait_for(lambda: len(waiting(lab, token)) == 2)
    lab.do("cut", "node2")
    go(lab, token)
    wait_for(lambda: [row["status"] for row in bench.rows()[:2]] == ["passed"] * 2, 60)
    lab.do("heal", "node2")
    controller.communicate(timeout=60)
    rows = one_result_each(bench)
    assert [bench.output(row) for row in rows[:2]] == ["node1\n"] * 2
    assert {row["hosts"][0] for row in rows[2:]} == {"node1", "node2"}
    (late,) = bench.journal("late")
    assert bench.output(late) == "node2\n"


@pytest.mark.parametrize("how", ["ctrl-c", "cancel", "kill -9, then cancel", "timeout"])
def test_no_process_remains_on_any_host(bench, lab, token, how):
    more = "repeat: 4\nsetup: (setsid sleep 100 &)\nhost_setup: sleep 100 &\n" + "timeout: 3s" * (how == "timeout")
    controller = start_waiting(bench, lab, token, lab.site(), more)
    wait_for(lambda: len(waiting(lab, token)) == 4)
    if how == "ctrl-c":
        os.killpg(controller.pid, signal.SIGINT)
    if how.startswith("kill"):
        controller.kill()
        controller.wait()
    if how.endswith("cancel"):
        bench.cli("cancel")
    controller.communicate(timeout=60)
    assert {row["status"] for row in bench.rows()} == {"failed" if how == "timeout" else "cancelled"}
    wait_for(lambda: not any(map(lab.processes, lab.nodes)), 20)


def test_after_kill_9_the_next_run_adopts_what_is_under_way(bench, lab, token):
    controller = start_waiting(bench, lab, token, lab.site(), "repeat: 6")
    wait_for(lambda: len(waiting(lab, token)) == 4)
    kill(bench.processes())
    controller.communicate()
    go(lab, token)
    bench.cli("run")
    assert {row["attempts"] for row in one_result_each(bench)} == {1}


def test_a_host_that_reboots_loses_only_the_attempt_and_keeps_the_checkpoint(bench, lab, token):
    bench.write(f"""
        sites: {{s: {lab.site("alice@node1")}}}
        site: s
        checkpoint: true
        env: {{TOKEN: '{token}'}}
        run: echo ${{{{ run.attempt }}}} >> ${{{{ run.dir }}}}/state; {WAIT}
        """)
    controller = bench.start("run")
    wait_for(lambda: waiting(lab, token))
    lab.do("crash", "node1")
    lab.do("boot", "node1")
    go(lab, token)
    controller.communicate(timeout=60)
    (row,) = one_result_each(bench)
    assert (row["attempts"], bench.output(row, "state")) == (2, "1\n2\n")


def test_a_checkpoint_follows_its_run_to_another_host(bench, lab):
    text = "checkpoint: true\nretries: 1\nworkdir: ${{ run.dir }}\nrun: hostname >> state; test $(wc -l < state) = 4"
    for node in ("node1", "node2"):
        (row,) = bench.run(f"sites: {{s: {lab.site(f'alice@{node}')}}}\n{text}", site="s", retry_failed=True)
    assert (row["status"], bench.output(row, "state").split()) == ("passed", ["node1", "node1", "node2", "node2"])


def test_a_file_that_cannot_be_read_is_named_and_left_on_its_host(bench, lab):
    bench.write(
        f"sites: {{s: {lab.site('alice@node1')}}}\nworkdir: ${{{{ run.dir }}}}\nrun: pwd; touch shut; chmod 0 shut"
    )
    messages = bench.cli("run", "--site", "s").stderr
    assert "/shut cannot be read" in messages
    assert f"node1: {bench.output(bench.rows()[0]).strip()} stays there" in messages
    assert "shut" in lab.on("node1", f"ls {bench.output(bench.rows()[0])}")


def test_a_host_that_fails_every_run_is_set_aside_and_named(bench, lab, token):
    """It takes three failures, so the other hosts leave node3 the runs until it has had those."""
    log = f"/srv/shared/log-{token}"
    bench.write(f"""
        repeat: 24
        run: |
          if [ $(hostname) = node3 ]; then echo >>{log}; false; fi
          until [ -e {log} ] && [ $(wc -l <{log}) -ge 3 ]; do sleep 0.05; done
        """)
    assert "node3 is set aside" in bench.cli("run", "--site", "rack").stderr
    assert {(row["status"], row["hosts"] == ["node3"]) for row in bench.rows()} == {("passed", False)}


def test_a_failure_names_its_host_as_it_happens_and_in_its_group(bench, lab):
    bench.write(f"sites: {{s: {lab.site('alice@node2')}}}\nparams: {{n: 1}}\nrun: exit 4")
    lines = bench.cli("run", "--site", "s", status=1).stderr.splitlines()
    assert next(line for line in lines if line.startswith("failed: ")).endswith(" (node2): exit code 4")
    assert lines[lines.index("1 run failed: exit code 4") + 1].endswith(" (node2)")
    assert " on " not in bench.cli("run", status=1).stderr.partition("failed: ")[2]


def test_runs_that_fail_everywhere_blame_no_host(bench, lab):
    bench.write("params: {n: {from: 1, to: 24}}\nrun: test ${{ n }} -le 3")
    assert "set aside" not in bench.cli("run", "--site", "rack", status=1).stderr
    assert [row["status"] for row in bench.rows()] == ["passed"] * 3 + ["failed"] * 21


def test_a_bad_host_among_good_ones_is_named_once_and_left_out(bench, lab):
    bench.write(f"sites: {{s: {lab.site('alice@node[1-2],alice@node9')}}}\nrepeat: 4\nrun: 'true'")
    messages = bench.cli("run", "--site", "s").stderr
    warnings = [line for line in messages.splitlines() if "Warning" in line and not OF_A_BUSY_HOST.match(line)]
    assert len(warnings) == 1 and warnings[0].startswith("Warning: node9: "), messages
    assert "node9" in bench.cli("run", "--site", "s", "--rehearse", status=3).stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("hosts", "options", "more", "words"),
    [
        ("alice@node9", "", "", "node9: "),
        ("mallory@node1", "", "", "Permission denied"),
        ("alice@node1", "-o, UserKnownHostsFile=/dev/null, -o, GlobalKnownHostsFile=/dev/null,", "", "accept its key"),
        ("alice@node1", "-o, HostKeyAlgorithms=rsa-sha2-512,", "", "Their offer: ssh-ed25519. Allow one"),
        ("alice@node1", "", "python: /no/python", "node1: no Python 3.8 or later at /no/python"),
        ("alice@node1", "", "root: /usr/share", "another `root`"),
    ],
)
def test_an_unusable_host_gives_one_clear_message(bench, lab, hosts, options, more, words):
    site = lab.site(hosts, more).replace("[-F", f"[{options} -F")
    bench.write(f"sites: {{s: {site}}}\nsite: s\nrun: 'true'")
    messages = bench.cli("run", status=3).stderr
    assert words in messages.splitlines()[-1]
    assert messages.splitlines()[-1].startswith(f"Error: {hosts.partition('@')[2]}: ")
    assert "Warning" not in messages


def test_a_full_remote_disk_is_named_and_blames_no_run(bench, lab, token):
    root = f"/scratch/{token}"
    lab.on("node1", f"mkdir {root} && mount -t tmpfs -o size=2m,noexec,mode=1777 tmpfs {root}")
    bench.write(f"sites: {{s: {lab.site('alice@node1', f'root: {root}')}}}\nsite: s\nrun: head -c 3000000 /dev/zero")
    last = bench.cli("run", status=3).stderr.splitlines()[-1]
    assert last.startswith("Error: node1: ")
    assert "Make room" in last
    assert bench.rows()[0]["status"] == "pending"
    lab.on("node1", f"mount -o remount,size=20m {root}")
    bench.cli("run")
    assert len(bench.output(bench.rows()[0])) == 3_000_000


def test_a_host_that_is_left_out_for_its_full_disk_keeps_no_secret_of_a_needed_run(bench, lab, token, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2-hunter2")
    root = f"/scratch/{token}"
    lab.on("node1", f"mkdir {root} && mount -t tmpfs -o size=2m,noexec,mode=1777 tmpfs {root}")
    lab.on("node2", f"mkdir -m 1777 {root}")
    rows = bench.run(f"""
        sites: {{s: {lab.site("alice@node[1-2]", f"root: {root}")}}}
        site: s
        secrets: TOKEN
        tasks:
          build: {{run: echo $TOKEN}}
          use: {{needs: build, repeat: 2, run: 'head -c 3000000 /dev/zero; sleep 1'}}
        """)
    assert [(row["status"], row["hosts"]) for row in rows[1:]] == [("passed", ["node2"])] * 2
    assert max(row["attempts"] for row in rows) == 2
    assert not lab.on("node1", f"grep -rl hunter2 {root} || true")


@pytest.mark.parametrize("python", ["python3", "none"])
def test_a_folder_that_another_user_has_prepared_is_refused(bench, lab, token, python):
    site = lab.site("alice@node1", f"root: /scratch/{token}, python: {python}")
    for planted, complaint in [("", "belongs to another user"), ("/benchyard-42001", "only you can write to")]:
        lab.on("node1", f"rm -rf /scratch/{token}; runuser -u bob -- mkdir -p -m 1777 /scratch/{token}{planted}")
        with pytest.raises(benchyard.SiteError, match=complaint):
            bench.run(f"sites: {{s: {site}}}\nsite: s\nrun: 'true'")


def test_an_absolute_input_must_be_on_the_host_already(bench, lab):
    assert bench.run("inputs: [/usr/bin/env]\nrun: 'true'", site="rack")[0]["status"] == "passed"
    with pytest.raises(benchyard.SiteError, match=r"node1: .*data is missing, or differs"):
        bench.run(f"inputs: [{bench.write('x', 'data')}]\nrun: 'true'", site="rack")


def test_a_noisy_csh_login_behind_a_jump_host_works(bench, lab):
    install("tcsh")
    lab.on("node1", "printf 'echo Welcome; printf {no-newline; echo noise > /dev/stderr\\n' > ~alice/.cshrc")
    lab.do("exec", "usermod", "-s", "/usr/bin/tcsh", "alice")
    try:
        bench.write(f"Host alias\n HostName node1\n User alice\n ProxyJump bob@front\n"
                    f" IdentityFile {lab.key}\n UserKnownHostsFile {lab.known_hosts}\n"
                    f"Host *\nInclude {lab.ssh_config}", "ssh_config")  # fmt: skip
        bench.write("x" * 100_000, "data")
        text = (
            "sites: {s: {provider: ssh, hosts: alias, ssh_options: [-F, ssh_config]}}\ninputs: [data]\nrun: wc -c data"
        )
        (row,) = bench.run(text, site="s")
    finally:
        lab.do("exec", "usermod", "-s", "/bin/bash", "alice")
    assert (row["hosts"], bench.output(row)) == (["alias"], "100000 data\n")


def test_more_hosts_than_a_jump_host_takes_handshakes_all_connect(bench, lab):
    stanza = f" User alice\n ProxyJump bob@front\n IdentityFile {lab.key}\n UserKnownHostsFile {lab.known_hosts}\n"
    stanza += " ConnectTimeout 120\n"  # eight double handshakes at once are slow on a loaded machine
    aliases = "".join(f"Host h{n}\n HostName node{n % 4 + 1}\n{stanza}" for n in range(24))
    bench.write(f"{aliases}Host *\nInclude {lab.ssh_config}", "ssh_config")
    drops = "grep -ci MaxStartups /var/log/sshd.log || true"
    before = lab.do("exec", "sh", "-c", drops)
    bench.run("sites: {s: {provider: ssh, hosts: 'h[0-23]', ssh_options: [-F, ssh_config]}}\nrun: 'true'", site="s")
    assert len(bench.journal("leased")) == 24
    assert lab.do("exec", "sh", "-c", drops) == before


def test_the_users_shared_connection_is_used_never_closed_and_waited_for(bench, lab, token):
    """As at a site with a second factor: only the master can log in."""
    path = f"/tmp/master-{token}"
    master = ["ssh", "-F", lab.ssh_config, "-o", f"ControlPath={path}", "-MN", "alice@node1"]
    options = f"-o, ControlPath={path}, -o, PubkeyAuthentication=no, -F"
    with subprocess.Popen(master) as first:
        wait_for(Path(path).exists)
        before = logins(lab, "node1")
        refused_before = refused_logins(lab, "node1")
        controller = start_waiting(bench, lab, token, lab.site("alice@node1").replace("-F", options))
        first.terminate()
    wait_for(lambda: "Permission denied" in controller.stderr.readline())
    wait_for(lambda: refused_logins(lab, "node1") > refused_before)  # sshd logs it after the client has gone
    go(lab, token)
    bench.cli("status")
    assert refused_logins(lab, "node1") == refused_before + 1
    with subprocess.Popen(master) as second:
        controller.communicate(timeout=60)
        assert second.poll() is None
        second.terminate()
    assert logins(lab, "node1") == before + 1
    assert one_result_each(bench)[0]["attempts"] == 1


def test_hosts_on_the_command_line_need_no_site(bench, lab, monkeypatch):
    bench.write(f'#!/bin/sh\nexec /usr/bin/ssh -F {lab.ssh_config} "$@"', "bin/ssh").chmod(0o755)
    monkeypatch.setenv("PATH", f"{bench.folder}/bin:{os.environ['PATH']}")
    bench.cli("run", "-c", "sleep 0.2", "--repeat", 2, "--hosts", "alice@node[1-2]", "-o", "results/c")
    assert sorted((row["site"], *row["hosts"]) for row in bench.rows()) == [("hosts", "node1"), ("hosts", "node2")]


def test_a_rehearsal_prepares_every_host_and_runs_nothing(bench, lab, token):
    log = f"/srv/shared/log-{token}"
    bench.write(f"""
        params: {{n: [1, 2, 3]}}
        host_setup: echo $(hostname) >> {log}; test $(hostname) != "${{{{ broken }}}}"
        vars: {{broken: none}}
        setup: echo setup >> {log}
        run: echo run >> {log}
        """)
    assert "The rehearsal passed on 4 hosts" in bench.cli("run", "--site", "rack", "--rehearse").stderr
    assert sorted(shared_lines(lab, f"log-{token}")) == [*lab.nodes, "setup"]
    assert not (bench.results / "journal.jsonl").exists()
    failed = bench.cli("run", "--site", "rack", "--rehearse", "--set", "broken=node3", status=1)
    assert "failed: on node3: host_setup: exit code 1" in failed.stderr
    assert "rank" not in failed.stderr


def test_every_host_of_a_run_is_tuned_and_sampled_and_its_energy_added(lab, bench, tmp_path, token):
    fake = FakeHost(tmp_path / "host").cpufreq()
    fake.zone("intel-rapl:0", "package-0")
    fake.tool("python", f'BENCHYARD_SYSTEM_ROOT=/tmp/{token} exec python3 "$@"')
    tree, nodes = subprocess.check_output(["tar", "-C", fake.root, "-c", "."]), ["node1", "node2"]
    for node in nodes:
        unpack = f"mkdir /tmp/{token}; tar -C /tmp/{token} -x; chown -R alice /tmp/{token}"
        subprocess.run(["bash", SCRIPTS / "hosts.sh", "on", node, "sh", "-c", unpack], input=tree, check=True)
    shutil.copy(known_load.__file__, bench.folder)
    governor = f"/tmp/{token}/{CPU}/cpufreq/policy0/scaling_governor"
    (row,) = bench.run(f"""
        sites:
          two: {lab.site("alice@node[1-2]", f"python: /tmp/{token}/bin/python")}
        site: two
        inputs: [known_load.py]
        resources: {{nodes: 2}}
        launch: per-node
        tune: {{governor: performance}}
        monitors: {{network: {{}}, power: {{every: 1h}}}}
        run: |
          cat {governor}
          echo $((NODE_RANK + 2))000000 >/tmp/{token}/sys/class/powercap/intel-rapl:0/energy_uj
          [ $NODE_RANK = 1 ] || exec socat -u TCP-LISTEN:$MASTER_PORT OPEN:/dev/null
          until python3 known_load.py network 0 $MASTER_ADDR:$MASTER_PORT; do sleep 0.1; done
    """)
    assert [bench.output(row, name) for name in ("stdout", "stdout.1")] == ["performance\n"] * 2, row
    assert [lab.on(node, f"cat {governor}") for node in nodes] == ["schedutil\n"] * 2
    assert row["metrics"]["energy_j"] == pytest.approx(5, rel=1e-3)
    series = json.loads(benchyard.open_results(bench.results).export(rows="series"))
    totals = {(each["host"], each["series"]): each["total"] for each in series}
    ways = zip(row["hosts"], ("received", "sent"), strict=True)
    assert [totals[host, f"network_{way}_bytes_per_s"] for host, way in ways] == pytest.approx([1e8] * 2, rel=0.05)


def test_ssh_hosts_get_the_trees_of_their_revisions(bench, lab):
    with_two_revisions(bench.folder)
    check_each_run_had_its_own_tree(bench, bench.run(SPOILS_ITS_TREE, site="rack"))


@pytest.mark.parametrize("user", ["alice", "bob"], ids=["own homes", "shared home"])
def test_all_hosts_of_a_run_have_its_revisions_tree_until_their_teardown_ends(bench, lab, user):
    with_two_revisions(bench.folder)
    (row,) = bench.run(
        f"""
        sites: {{s: {lab.site(f"{user}@node[1-3]")}}}
        params: {{rev: {{git: old}}}}
        resources: {{nodes: all}}
        launch: per-node
        run: cat ${{{{ rev.dir }}}}/n
        teardown: sleep 0.$((3 * ${{{{ host.rank }}}})); cat ${{{{ rev.dir }}}}/n
        metrics: {{total: {{regex: '\\d+', take: sum}}}}
        """,
        site="s",
    )
    assert (row["status"], row["metrics"]["total"]) == ("passed", 3)
