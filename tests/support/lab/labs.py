"""The lab's hosts, as tests and benchmarks use them. See scripts/README.md."""

import os
import shlex
import subprocess
from pathlib import Path

SCRIPTS = Path(__file__).resolve().parents[2] / "lab" / "scripts"
USERS_PROCESSES = "ps -u alice,bob -o stat=,args= || true"


def script(name, *arguments):
    done = subprocess.run(["bash", SCRIPTS / name, *arguments], capture_output=True, text=True, cwd="/")
    assert done.returncode == 0, f"{name} {shlex.join(arguments)}: {done.stderr}"
    return done.stdout


def install(*packages):
    subprocess.run(["bash", "-c", '. ./common.sh; need "$@"', "install", *packages], cwd=SCRIPTS, check=True)


def exported(name):
    """The variables that a script's `env` sets."""
    words = [word for line in script(name, "env").splitlines() for word in shlex.split(line) if "=" in word]
    return dict(word.split("=", 1) for word in words)


def shared_file():
    """A new path that all hosts see."""
    return f"/srv/shared/{os.urandom(4).hex()}"


def barrier(path, count):
    """A shell command that returns once `count` processes have reached it. `path` must be a file that they all see."""
    return f"echo >>{path}; until [ $(wc -l <{path}) -ge {count} ]; do sleep 0.05; done"


def endure(site, *kinds, way=None):
    """The fault campaign's short version: as many faults as `kinds`, in the lab that is up."""
    words = ["--brief", "--sites", site, "--faults", str(len(kinds)), "--kinds", *kinds]
    if way:
        words += ["--ways", way]
    done = subprocess.run([SCRIPTS.parents[2] / "scripts" / "endure", *words], capture_output=True, text=True)
    assert done.returncode == 0 and f"struck** | {len(kinds)} |" in done.stdout, done.stderr + done.stdout


class Hosts:
    def __init__(self, count=4, fresh=True):
        if fresh:
            script("hosts.sh", "down")
        script("hosts.sh", "up", str(count))
        self.nodes = [f"node{number}" for number in range(1, count + 1)]
        found = exported("hosts.sh")
        self.ssh_config, self.key, self.known_hosts = (
            found[f"LAB_{name}"] for name in ("SSH_CONFIG", "SSH_KEY", "KNOWN_HOSTS")
        )

    def do(self, *arguments):
        """Such as ("cut", "node2"), or ("up",) to heal and boot every node."""
        return script("hosts.sh", *arguments)

    def on(self, node, command):
        """Run a shell command on a node as root, even while it is cut off."""
        return self.do("on", node, "sh", "-c", command)

    def site(self, hosts="alice@node[1-4]", more=""):
        """A site, as one line of YAML."""
        return f"{{provider: ssh, hosts: ['{hosts}'], ssh_options: [-F, {self.ssh_config}], {more}}}"

    def processes(self, node):
        """What the lab's users are running on a node, apart from their logins."""
        return _without_logins(self.on(node, USERS_PROCESSES))

    def are_idle(self):
        """Whether the users run nothing on any node. The front end sees all their processes, so it is asked first."""
        if not _without_logins(self.do("exec", "sh", "-c", USERS_PROCESSES)):
            return True
        return not any(map(self.processes, self.nodes))


def _without_logins(listing):
    return [line for line in listing.splitlines() if "sshd" not in line and not line.startswith("Z")]
