"""`tune`, on a fake sysfs tree."""

import contextlib
import os
import signal

import pytest
from click.testing import CliRunner
from support.bench import finish, kill, wait_for
from support.fake_host import CPU, FakeHost

from benchyard import cli
from benchyard.agent.rules.failures import Failure
from benchyard.agent.system import kernel
from benchyard.agent.tuning import cpufreq, host_tuning, tuning_lock
from benchyard.agent.tuning.kernel_writer import KernelWriter

POLICY = f"$BENCHYARD_SYSTEM_ROOT/{CPU}/cpufreq/policy1"
SHOW = f"cd {POLICY}; echo $(cat scaling_governor scaling_min_freq scaling_max_freq)"
# Root may write any file, so it gives that right up.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all"] if os.geteuid() == 0 else []


@pytest.fixture
def host(bench, tmp_path, monkeypatch):
    return FakeHost(tmp_path / "host").install(monkeypatch)


def tuned(faults=None, rehearse=False, **wanted):
    """Here, with no agent. The host must have been entered."""
    assert kernel.path("/sys/") != "/sys/"
    order = {"tune": wanted, "sudo": False, "rehearse": rehearse}
    return host_tuning.applied(order, os.environ, lambda _: True, pytest.fail if faults is None else faults.append)


class Pstate:
    """intel_pstate before Linux 6.10: a limit reads as what was asked for, but no higher than turbo allows."""

    def __init__(self, host, monkeypatch, no_turbo, held_by_firmware=False):
        self.folder = host.cpufreq(intel=True).enter(monkeypatch).root / CPU
        self.asked = {}
        host.put(f"{CPU}/intel_pstate", no_turbo=no_turbo)
        for policy in self.folder.glob("cpufreq/policy*"):
            self.asked |= {policy / "scaling_min_freq": 800000, policy / "scaling_max_freq": 3000000}
        self._apply()
        write = KernelWriter.write

        def through_the_kernel(writer, step):
            if held_by_firmware and f"/{CPU}/intel_pstate/no_turbo" in step:
                raise Failure("setup", "Operation not permitted")
            write(writer, step)
            self.asked |= {host.root / name[1:]: int(value) for name, value in step.items() if name.endswith("_freq")}
            self._apply()

        monkeypatch.setattr(KernelWriter, "write", through_the_kernel)

    def _apply(self):
        top = 2400000 if int((self.folder / "intel_pstate/no_turbo").read_text()) else 3000000
        for path, khz in self.asked.items():
            path.write_text(f"{min(khz, top)}\n")

    def limits(self):
        return [int((self.folder / f"cpufreq/policy1/scaling_{end}_freq").read_text()) for end in ("min", "max")]


def test_max_is_the_highest_frequency_that_turbo_leaves(host, monkeypatch):
    driver = Pstate(host, monkeypatch, no_turbo=0)
    with tuned(frequency="max", turbo=False):
        assert driver.limits() == [2400000, 2400000]
    assert driver.limits() == [800000, 3000000]


def test_turbo_works_in_every_run_on_a_host_that_has_it_off(host, monkeypatch):
    driver = Pstate(host, monkeypatch, no_turbo=1)
    for wanted, top in [({"turbo": True}, 3000000), ({"frequency": 1000000}, 1000000), ({"turbo": True}, 3000000)]:
        with tuned(**wanted):
            assert driver.limits()[1] == top
        assert driver.limits() == [800000, 2400000]
    assert set(driver.asked.values()) == {800000, 3000000}


def test_turbo_that_the_firmware_has_turned_off_is_left_alone(host, monkeypatch):
    Pstate(host, monkeypatch, no_turbo=1, held_by_firmware=True)
    before = host.settings()
    with tuned(turbo=False, governor="performance"):
        assert host.settings()["cpufreq/policy0/scaling_governor"] == "performance"
    assert host.settings() == before


def test_one_cpu_that_refuses_does_not_keep_the_others_tuned(host, monkeypatch):
    before = host.cpufreq().enter(monkeypatch).settings()
    faults = []
    with tuned(faults, governor="performance", frequency=800000):
        refusing = host.root / CPU / "cpufreq/policy0/scaling_governor"
        refusing.unlink()
        refusing.mkdir()
    del before["cpufreq/policy0/scaling_governor"]
    assert host.settings() == before
    assert "could not be put back" in faults[0]
    assert os.path.exists(tuning_lock.saved_path())


def test_another_root_s_old_values_are_not_those_of_the_host(host, monkeypatch):
    own = tuning_lock.saved_path()
    host.enter(monkeypatch)
    assert tuning_lock.saved_path() != own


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


def test_caches_are_dropped_after_setup_and_on_the_named_hosts(bench, host, monkeypatch):
    host.cpufreq().tool("ssh", 'shift 5; mkdir -p $1/proc/sys/vm; BENCHYARD_SYSTEM_ROOT=$1 exec sh -c "$2"')
    caches = "$BENCHYARD_SYSTEM_ROOT/proc/sys/vm/drop_caches"
    (row,) = bench.run(f"""
        tune: {{drop_caches: ['store[1-2]']}}
        setup: echo warm >{caches}
        run: cat {caches} store?/proc/sys/vm/drop_caches
    """)
    assert bench.output(row).split() == ["3"] * 3, row
    host.tool("ssh", "echo 'Permission denied (publickey).' >&2; exit 255")
    host.enter(monkeypatch)
    for rehearse in (False, True):
        with pytest.raises(Failure, match="cannot drop caches on store1: Permission denied"):
            tuned(rehearse=rehearse, drop_caches=True, also_drop_on=["store1"]).__enter__()


def test_another_root_that_lacks_a_setting_never_leaves_it_to_the_host_itself(bench, host):
    bench.write("tune: {drop_caches: true}\nrun: echo")
    message = bench.cli("check", "c.yaml", status=3)
    assert f"the host has no {host.root}/proc/sys/vm/drop_caches" in message.stdout + message.stderr


def test_what_the_host_cannot_do_is_caught_by_check_and_fails_the_run(bench, host):
    before = host.cpufreq().settings()
    rows = bench.run("""
        tasks:
          a: {run: echo >log, tune: {turbo: false, frequency: 2.5GHz}}
          b: {run: echo >log, tune: {turbo: false, governor: ondemand}}
    """)
    checked = CliRunner().invoke(cli.benchyard, ["check", "c.yaml"], standalone_mode=False)
    assert (bench.lines(), host.settings(), checked.return_value) == ([], before, 3)
    remedies = "2.5GHz is not available. Choose from 800MHz, 2GHz, 3GHz", "has no governor ondemand. Choose from perf"
    for row, message in zip(rows, remedies, strict=True):
        assert row["cause"] == "setup" and message in row["message"] and message in checked.stdout


@pytest.mark.slow
def test_a_run_whose_settings_were_put_back_under_it_is_made_again(bench, host):
    before = host.cpufreq().settings()
    (row,) = bench.run(f"""
        tune: {{governor: performance}}
        monitors: [{{whoami: {{run: echo $PPID | tee pid, every: 1h}}}}]
        run: |
          if mkdir once; then
            until [ -s pid ]; do sleep 0.02; done
            kill -9 $(cat pid)
            until grep -q schedutil {POLICY}/scaling_governor; do sleep 0.02; done
          fi
          cat {POLICY}/scaling_governor
    """)
    assert (row["status"], bench.output(row), host.settings()) == ("passed", "performance\n", before)


@pytest.mark.slow
def test_no_run_begins_under_the_settings_that_a_killed_worker_left(bench, host):
    host.cpufreq()
    bench.write(f"""
        tune: {{governor: performance}}
        monitors: [{{whoami: {{run: echo $PPID | tee -a pids, every: 1h}}}}]
        setup: cat {POLICY}/scaling_governor >>log
        run: |
          mkdir once || exit 0
          until [ -s pids ]; do sleep 0.02; done
          kill -STOP $(cat pids); kill -9 $PPID; sleep 300
    """)
    controller = bench.start("run")
    wait_for(lambda: bench.lines("pids") and bench.journal("ended"))
    with contextlib.suppress(AssertionError):
        wait_for(lambda: bench.lines()[1:], 2)  # the time in which it must not begin
    os.kill(int(bench.lines("pids")[0]), signal.SIGCONT)
    finish(controller)
    assert bench.lines() == ["schedutil"] * 2


@pytest.mark.slow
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
    message = bench.cli("run", "--site", "trusted", "--fresh", prefix=UNPRIVILEGED, status=1).stderr
    assert "reads 800000 after it was set to 3000000" in message


@pytest.mark.slow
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


@pytest.mark.slow
def test_settings_are_not_changed_under_another_user_s_run(bench, host, monkeypatch, sharing_dir):
    host.cpufreq()
    bench.write(f"run: touch begun; until [ -e go ]; do sleep 0.02; done; ({SHOW}) >>log", "plain.yaml")
    bench.write(f"setup: touch ready\nrun: ({SHOW}) >>log\ntune: {{governor: performance}}")
    plain = bench.start("run", "plain.yaml")
    wait_for((bench.folder / "begun").exists)
    monkeypatch.setenv("BENCHYARD_SHARING_DIR", str(sharing_dir / "other-user"))
    tuner = bench.start("run", "c.yaml")
    wait_for((bench.folder / "ready").exists)
    bench.write("", "go")
    finish(plain)
    finish(tuner)
    assert [line.split()[0] for line in bench.lines()] == ["schedutil", "performance"]
