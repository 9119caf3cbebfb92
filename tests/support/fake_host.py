"""What this machine lacks: a sysfs tree with cpufreq and RAPL, and the vendors' tools."""

import os
import textwrap

from benchyard.agent.system import kernel

CPU = "sys/devices/system/cpu"
RANGE_UJ = 262143328850


class FakeHost:
    """A folder that the agent takes for the root of /sys, with a `bin` for fake tools."""

    def __init__(self, root):
        self.root = root
        (root / CPU).mkdir(parents=True)
        (root / "bin").mkdir()

    def install(self, monkeypatch):
        monkeypatch.setenv("BENCHYARD_SYSTEM_ROOT", str(self.root))
        monkeypatch.setenv("XDG_STATE_HOME", str(self.root / "state"))
        monkeypatch.setenv("PATH", f"{self.root}/bin:{os.environ['PATH']}")
        for name in [name for name in os.environ if name.endswith("_VISIBLE_DEVICES")]:
            monkeypatch.delenv(name)
        return self

    def enter(self, monkeypatch):
        """For the agent's code in this very process, which has read the variable already."""
        monkeypatch.setattr(kernel, "_ROOT", str(self.root))
        monkeypatch.setattr(kernel, "_REPLACED", ("/sys/", "/proc/sys/"))
        assert kernel.path(f"/{CPU}") == str(self.root / CPU)
        return self

    def put(self, folder, **files):
        (self.root / folder).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (self.root / folder / name).write_text(f"{text}\n")
        return self.root / folder

    def tool(self, name, script):
        path = self.root / "bin" / name
        path.write_text("#!/bin/sh\n" + textwrap.dedent(script).lstrip("\n"))
        path.chmod(0o755)

    def zone(self, folder, name, energy_uj=0, range_uj=RANGE_UJ):
        files = {"name": name, "energy_uj": energy_uj} | ({"max_energy_range_uj": range_uj} if range_uj else {})
        return self.put(f"sys/class/powercap/{folder}", **files) / "energy_uj"

    def cpufreq(self, intel=False):
        """Two policies, under intel_pstate or else acpi-cpufreq; and caches to drop."""
        governors = "performance powersave" if intel else "performance powersave userspace schedutil"
        for number in (0, 1):
            own = {} if intel else {"scaling_available_frequencies": "3000000 2000000 800000 "}
            self.put(
                f"{CPU}/cpufreq/policy{number}",
                scaling_driver="intel_pstate" if intel else "acpi-cpufreq",
                scaling_available_governors=governors,
                scaling_governor="powersave" if intel else "schedutil",
                cpuinfo_min_freq=800000,
                cpuinfo_max_freq=3000000,
                scaling_min_freq=800000,
                scaling_max_freq=3000000 - 1000000 * number,
                scaling_setspeed="<unsupported>",
                **own,
            )
        if intel:
            self.put(f"{CPU}/intel_pstate", no_turbo=0)
        else:
            self.put(f"{CPU}/cpufreq", boost=1)
        self.put("proc/sys/vm", drop_caches="")
        return self

    def settings(self):
        paths = [path for path in (self.root / CPU).rglob("*") if path.is_file() and path.name != "scaling_setspeed"]
        return {str(path.relative_to(self.root / CPU)): path.read_text().strip() for path in paths}
