"""The lab's hosts as a place to run campaigns: over ssh, or through its Slurm, OAR or Grid Engine, as bob."""

import importlib.metadata
import importlib.util
import os
import shlex
import subprocess
from pathlib import Path

from benchyard.testing import SiteUnderTest
from support.lab.labs import SCRIPTS

# What oarstat lists. Starting that takes several times the CPU, and tests ask again and again.
OAR_JOBS = "select job_id from jobs where state not in ('Terminated', 'toError', 'Error') order by job_id"
QUEUES = {
    "ssh": "true",
    "slurm": "squeue -h -o %i",
    "oar": f'/run/lab/oar/psql -XAt -h 127.0.0.1 -U oar_ro -d oar -c "{OAR_JOBS}"',
    "sge": "qstat | awk '$1 ~ /^[0-9]/ {print $1}'",
}
CANCEL = {"slurm": "scancel", "oar": "oardel", "sge": "qdel"}
# The longest pause between polls. A controller that called oarstat every second would take a fifth of a CPU.
POLL = {"ssh": "1s", "slurm": "1s", "oar": "3s", "sge": "1s"}
INSTALLED = "/srv/shared/packages"


class Cluster(SiteUnderTest):
    def __init__(self, lab, bench, provider, name="here"):
        super().__init__(bench, f"/srv/shared/test-{os.urandom(4).hex()}")
        self.lab = lab
        self.provider = provider
        self.name = name
        self.front(f"mkdir -m {777 if provider == 'ssh' else 755} {self.shared}")  # over ssh, it is alice who works

    def site(self, more="", login=True):
        poll = "" if "poll:" in more else f"poll: {POLL[self.provider]}, "
        way = f"login: bob@front, ssh_options: [-F, {self.lab.ssh_config}], " * login
        return self.lab.site() if self.provider == "ssh" else f"{{provider: {self.provider}, {way}{poll}{more}}}"

    def describe(self, more=""):
        self.workspace.describe_sites(f"{self.name}: {self.site(more)}")

    def front(self, command):
        return self.lab.do("exec", "-u", "bob", "sh", "-c", command)

    sh = front

    def queue(self):
        return self.front(QUEUES[self.provider]).split()

    def clear(self):
        if left := self.queue():
            self.front(f"{CANCEL[self.provider]} {shlex.join(left)}")
        return left

    def running(self):
        return [line for node in self.lab.nodes for line in self.lab.on(node, "ps -eo args=").splitlines()]

    def logins(self):
        return len(self.front("ss -Htn state established 'sport = :22'").splitlines())

    def on_front(self, command):
        """Run a shell command in `shared` on the front end as bob, who has `benchyard` there."""
        if not self.front(f"ls -d {INSTALLED} 2>/dev/null || true"):
            self._install()
        start = f'benchyard() {{ PYTHONPATH={INSTALLED} python3 -m benchyard "$@"; }}; cd {self.shared}; '
        return self.front(start + command)

    def _install(self):
        """bob may be unable to read the checkout and its virtualenv, and the nodes cannot."""
        self.lab.do("exec", "mkdir", INSTALLED)
        for name in (
            "benchyard",
            "bs4",
            "soupsieve",
            "typing_extensions",
            "click",
            "ClusterShell",
            "jmespath",
            "msgspec",
            "regex",
            "yaml",
            "simpleeval",
            "scipy",
            "numpy",
        ):
            path = Path(importlib.util.find_spec(name).origin)
            path = path.parent if path.name == "__init__.py" else path
            names = [each.name for each in path.parent.glob(f"{path.name}*") if "-" not in each.name]
            packed = subprocess.Popen(
                ["tar", "-C", path.parent, "--exclude=tests", "-c", *names], stdout=subprocess.PIPE
            )
            with packed:
                unpack = ["bash", SCRIPTS / "hosts.sh", "exec", "tar", "-C", INSTALLED, "-x"]
                subprocess.run(unpack, stdin=packed.stdout, check=True, cwd="/")
        # Its entry points say which providers there are.
        entry_points = importlib.metadata.distribution("benchyard").read_text("entry_points.txt")
        write = 'mkdir "$0" && echo "Name: benchyard" >"$0/METADATA" && printf %s "$1" >"$0/entry_points.txt"'
        self.lab.do("exec", "sh", "-c", write, f"{INSTALLED}/benchyard-0.dist-info", entry_points)
        self.lab.do("exec", "chmod", "-R", "a+rX", INSTALLED)
