"""`tune`, on a fake sysfs tree."""

import os
import signal

import pytest
from bench import finish, kill, wait_for
from fake_host import CPU, FakeHost

from benchyard.agent import cpufreq

POLICY = f"$BENCHYARD_SYSTEM_ROOT/{CPU}/cpufreq/policy1"
SHOW = f"cd {POLICY}; echo $(cat scaling_governor scaling_min_freq scaling_max_freq)"
# Root may write any file, so it gives that right up.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] * (os.geteuid() == 0)


@pytest.fixture
def host(bench, tmp_path, monkeypatch):
    return FakeHost(tmp_path / "host").install(monkeypatch)


@pytest.mark.parametrize("intel", [False, True])
def test_each_point_gets_its_settings_alone_and_the_old_ones_come_back(bench, host, intel):
    before = host.cpufreq(intel).settings()
    turbo = "../../intel_pstate/no_turbo" if intel else "../boost"
    rows = bench.run(
        f"""
        params:
          - {{f: [800MHz, 2GHz, max]}}
          - {{g: performance, t: false}}
        tune: {{frequency: '${{{{ f }}}}', governor: '${{{{ g }}}}', turbo: '${{{{ t }}}}', settle: 10ms}}
        run: mkdir held; ({SHOW} $(cat {turbo})); rmdir held
        """,
        jobs=4,
    )
    governor, on, off = ("powersave", 0, 1) if intel else ("schedutil", 1, 0)
    assert [bench.output(row).strip() for row in rows] == [
        *(f"{governor} {khz} {khz} {on}" for khz in (800000, 2000000, 3000000)),
        f"performance 800000 2000000 {off}",
    ]
    assert host.settings() == before and not list((host.root / "state").rglob("*.json"))


def test_the_lower_limit_is_never_written_above_the_upper_one():
    order = [next(iter(step)) for step in cpufreq.steps({"/p/scaling_min_freq": "3", "/p/scaling_max_freq": "3"})]
    assert order == ["/p/scaling_min_freq", "/p/scaling_max_freq", "/p/scaling_min_freq"]


def test_caches_are_dropped_after_setup_and_on_the_named_hosts(bench, host):
    host.cpufreq().tool("ssh", 'shift 5; mkdir -p $1/proc/sys/vm; BENCHYARD_SYSTEM_ROOT=$1 exec sh -c "$2"')
    caches = "$BENCHYARD_SYSTEM_ROOT/proc/sys/vm/drop_caches"
    (row,) = bench.run(f"""
        tune: {{drop_caches: ['store[1-2]']}}
        setup: echo warm >{caches}
        run: cat {caches} store?/proc/sys/vm/drop_caches
    """)
    assert bench.output(row).split() == ["3"] * 3, row
    host.tool("ssh", "echo 'Permission denied (publickey).' >&2; exit 255")
    (row,) = bench.run(fresh=True)
    assert row["cause"] == "setup" and "cannot drop caches on store1: Permission denied" in row["message"]


@pytest.mark.parametrize(
    ("tune", "said"),
    [
        ("frequency: 2.5GHz", "2.5GHz is not available. Choose from 800MHz, 2GHz, 3GHz"),
        ("governor: ondemand", "acpi-cpufreq has no governor ondemand. Choose from performance"),
    ],
)
def test_what_the_host_cannot_do_is_caught_by_check_and_fails_the_run(bench, host, tune, said):
    before = host.cpufreq().settings()
    (row,) = bench.run(f"run: echo >log\ntune: {{turbo: false, {tune}}}")
    assert (row["cause"], bench.lines(), host.settings()) == ("setup", [], before) and said in row["message"]
    assert said in bench.cli("check", "c.yaml", status=3).stdout


def test_sudo_is_used_only_where_the_site_allows_it_and_a_setting_is_read_back(bench, host):
    before = host.cpufreq().settings()
    for path in (host.root / CPU).rglob("*_*"):
        path.chmod(0o444)
    obey = 'shift 2; chmod u+w "$@"; tee "$@"; chmod u-w "$@"'
    host.tool("sudo", f'echo :$1 >>{bench.folder}/log; [ $2 != -l ] || exit 0; [ -e "$0.deaf" ] || {{ {obey}; }}')
    bench.write(f"run: {SHOW}\ntune: {{frequency: 3GHz}}\nsites: {{trusted: {{provider: local, sudo: true}}}}")
    assert "Give the site `sudo: true`" in bench.cli("run", prefix=UNPRIVILEGED, status=1).stderr and not bench.lines()
    bench.cli("run", "--site", "trusted", prefix=UNPRIVILEGED)
    assert bench.output(bench.rows()[0]) == "schedutil 3000000 3000000\n"
    assert set(bench.lines()) == {":-n"} and host.settings() == before
    (host.root / "bin/sudo.deaf").touch()
    said = bench.cli("run", "--site", "trusted", "--fresh", prefix=UNPRIVILEGED, status=1).stderr
    assert "reads 800000 after it was set to 3000000" in said


@pytest.mark.parametrize("killed", [True, False], ids=["kill -9", "cancel"])
def test_the_old_settings_come_back_after_an_interruption(bench, host, killed):
    before = host.cpufreq().settings()
    bench.write("run: touch begun; sleep 300\ntune: {governor: performance}")
    controller = bench.start("run")
    wait_for((bench.folder / "begun").exists)
    if killed:
        running = bench.processes()
        for pid in running:
            os.kill(pid, signal.SIGSTOP)  # so that none sees another die
        kill(running)
        controller.communicate()
        assert host.settings() != before
        bench.write(f"run: {SHOW}", "other/other.yaml")
        bench.cli("run", "other/other.yaml")
        assert [path.read_text() for path in bench.folder.glob("other/**/stdout")] == ["schedutil 800000 2000000\n"]
    bench.cli("cancel", "c.yaml")
    assert killed or "Interrupted" in finish(controller, 130)
    assert host.settings() == before


def test_settings_are_not_changed_under_another_campaign_s_run(bench, host):
    host.cpufreq()
    bench.write(f"run: touch begun; until [ -e go ]; do sleep 0.02; done; ({SHOW}) >>log", "plain.yaml")
    bench.write(f"setup: touch ready\nrun: ({SHOW}) >>log\ntune: {{governor: performance}}")
    plain = bench.start("run", "plain.yaml")
    wait_for((bench.folder / "begun").exists)
    tuned = bench.start("run", "c.yaml")
    wait_for((bench.folder / "ready").exists)
    bench.write("", "go")
    finish(plain)
    finish(tuned)
    assert [line.split()[0] for line in bench.lines()] == ["schedutil", "performance"]
