"""The sites: how each is described, where its disks and daemons are, and how its hosts are broken."""

import contextlib
import os
import signal
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from support.lab.clusters import QUEUES, Cluster
from support.lab.kube import Kube
from support.lab.labs import SCRIPTS, Hosts, script

from endurance import processes


@dataclass(frozen=True)
class Way:
    """One way to use a site, and a campaign that suits it: its runs, of which `pairs` take two hosts.

    The `quick` ones among them are ordered ahead. They are too short to aim at, so they share hosts with the others.
    Of a `staged` campaign's runs, one builds, one fails once and one merges. A `submitted` one has no controller.
    """

    name: str
    keys: dict = field(default_factory=dict)
    runs: int = 30
    sleep_s: tuple = (2, 8)
    pairs: int = 0
    quick: int = 0
    staged: bool = False
    submitted: bool = False


def small_disk(path):
    """In the private mount namespace that each site's process has."""
    path.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16M", "tmpfs", path], check=True)
    return path


def _is_up(name):
    return not subprocess.run(["bash", SCRIPTS / name, "exec", "true"], capture_output=True, cwd="/").returncode


class Site:
    """The hosts see the folder `shared`, which is `seen` here. A lab that was up already is left up."""

    has_hosts = has_scheduler = has_shared_disk = False
    hindsight_s = 0  # for which a scheduler may still end the jobs of a host that has returned
    tops = ()

    def __init__(self, bench, undo):
        self.bench, self.environment = bench, {}
        self.shared = self.seen = bench.folder / "shared"
        self.seen.mkdir(0o777)

    def processes(self):
        return processes.below(os.getpid(), *self.tops)

    def disks(self):
        """All on which the hosts work."""
        return []

    def disk_of(self, process):
        return Path(f"/proc/{process.pid}/root{self.root}")

    def queue(self):
        return []

    def clear(self):
        pass


class Local(Site):
    def __init__(self, bench, undo):
        super().__init__(bench, undo)
        self.root = small_disk(bench.folder / "small")
        undo.callback(subprocess.run, ["umount", "-l", self.root])
        self.keys = {"provider": "local", "slots": 3}
        self.ways = [
            Way("in place", sleep_s=(1, 5)),
            Way("with a root", {"root": str(self.root)}, sleep_s=(1, 5)),
            Way("quick runs", runs=410, quick=400),
        ]

    def disks(self):
        return [self.root]


class Ssh(Site):
    provider, root, has_hosts = "ssh", "/small", True
    ways = (
        Way("a slot each", runs=40, pairs=4),
        Way("two slots each", {"slots": 2}, 60, (4, 12)),
        Way("quick runs", {"slots": 2}, 420, quick=400),
    )

    def __init__(self, bench, undo):
        if not _is_up("hosts.sh"):
            undo.callback(script, "hosts.sh", "down")
        self.bench, self.environment, self.lab = bench, {}, Hosts(fresh=False)
        self._cluster = Cluster(self.lab, bench, self.provider)
        state = Path(self.lab.ssh_config).parent
        self.tops = [int((state / "front.pid").read_text().split()[0])]
        self.shared, self._front = self._cluster.shared, Path(f"/proc/{self.tops[0]}/root")
        self.seen = state / "shared" / Path(self.shared).name
        self.keys = {"provider": self.provider, "ssh_options": ["-F", self.lab.ssh_config], "root": self.root}
        self.keys |= self._more_keys()

    def _more_keys(self):
        return {"hosts": ["alice@node[1-4]"], "lost_after": "25s"}

    def disks(self):
        return [self._front / "srv/small", *(self._front / "run/lab/small").iterdir()]

    def _reaches(self, node):
        return bool(
            self.lab.do("exec", "sh", "-c", f"socat -u /dev/null TCP:{node}:22,connect-timeout=1 && echo; true")
        )

    @contextlib.contextmanager
    def cut(self, node):
        self.lab.do("cut", node)
        try:
            yield not self._reaches(node)
        finally:
            self.lab.do("heal", node)

    @contextlib.contextmanager
    def crashed(self, node, process):
        self.lab.do("crash", node)
        try:
            yield not processes.lives(process.pid) and not self._reaches(node)
        finally:
            self.lab.do("boot", node)


class Batch(Ssh):
    root, has_scheduler, has_shared_disk, hindsight_s = "/srv/small", True, True, 40

    def __init__(self, bench, undo):
        super().__init__(bench, undo)
        if not (self._front / "run/lab" / self.provider / "ready").exists():
            script(f"{self.provider}.sh", "up")
        self.queue = self._cluster.queue

    def _more_keys(self):
        return {"login": "bob@front", "poll": "4s", "lost_after": "40s"}

    def clear(self):
        self._cluster.clear()

    def scheduler_answers(self):
        return bool(self._cluster.front(f"timeout -s KILL 2 {self.question} >/dev/null 2>&1 && echo; true"))


class Slurm(Batch):
    provider, daemons, question = "slurm", ("slurmctld",), QUEUES["slurm"]
    ways = (
        Way("packed", {"pack": True, "max_jobs": 2, "slots": 2}, 50),
        Way("a job each", {"max_jobs": 3}, 16, (6, 16), pairs=2),
        Way("reserved", {"nodes": 3}, 40, pairs=3),
        Way("staged", {"max_jobs": 3}, 22, (4, 10), staged=True),
        Way("submitted", {"max_jobs": 3}, 22, (4, 10), staged=True, submitted=True),
        Way("submitted and packed", {"pack": True, "max_jobs": 2, "slots": 2}, 40, staged=True, submitted=True),
    )


class Oar(Batch):
    provider, daemons, question = "oar", ("postgres", "Almighty"), "psql -h 127.0.0.1 -U oar -c 'select 1'"
    ways = (
        Way("packed", {"pack": True, "max_jobs": 2, "slots": 2}, 70),
        Way("reserved", {"nodes": 2, "slots": 2}, 70),
        Way("a job each", {"max_jobs": 3}, 9, (15, 30)),
        Way("submitted", {}, 12, (15, 30), staged=True, submitted=True),
    )

    @contextlib.contextmanager
    def crashed(self, node, process):
        with super().crashed(node, process) as proof:
            yield proof
        self._trust()

    def _trust(self):
        """OAR never again uses a node that it has suspected, unless it is told to."""
        self.lab.do("exec", "sh", "-c", "oarnodesetting -n -s Alive --sql \"state = 'Suspected'\"; true")

    def clear(self):
        super().clear()
        self._trust()


class Sge(Batch):
    provider = "sge"
    daemons = ("sge_qmaster",)
    question = "qstat"
    ways = Slurm.ways


class Kubernetes(Site):
    root, daemons, has_hosts, has_scheduler, hindsight_s = "/small", ("kube-apiserver",), True, True, 10
    ways = (Way("packed", {"pack": True, "max_jobs": 2, "slots": 2}, 70), Way("a Job each", {}, 9, (15, 30)))

    def __init__(self, bench, undo):
        super().__init__(bench, undo)
        if not _is_up("k8s.sh"):
            undo.callback(script, "k8s.sh", "down")
        self._kube = Kube()
        self._namespace = self._kube.namespace()
        undo.callback(self._namespace.delete)
        self.tops = [int((self._kube.folder / "pid").read_text())]
        self.environment, self.queue = self._namespace.environment, self._namespace.left
        volumes = [
            {"name": "shared", "hostPath": {"path": str(self.shared)}},
            {"name": "small", "emptyDir": {"medium": "Memory", "sizeLimit": "16Mi"}},
        ]
        mounts = [{"name": "shared", "mountPath": str(self.shared)}, {"name": "small", "mountPath": self.root}]
        self.keys = {"provider": "kubernetes", "image": self._kube.image, "image_pull_policy": "Never"}
        self.keys |= {"root": self.root, "poll": "5s", "lost_after": "40s"}
        self.keys["patch"] = {"spec": {"volumes": volumes, "containers": [{"volumeMounts": mounts}]}}

    def clear(self):
        self._namespace.kubectl("delete", "jobs", "--all")

    def _answers(self, address, port):
        """The kernel accepts a connection even for a process that is stopped, so this waits for a greeting."""
        ask = f"timeout 2 openssl s_client -connect {address}:{port} </dev/null >/dev/null 2>&1 && echo; true"
        return bool(script("k8s.sh", "exec", "sh", "-c", ask))

    def scheduler_answers(self):
        return self._answers("10.77.0.1", 6443)

    @contextlib.contextmanager
    def cut(self, node):
        script("k8s.sh", "exec", "ip", "link", "set", node, "down")
        try:
            yield not self._answers(f"10.77.0.1{node[-1]}", 10250)
        finally:
            script("k8s.sh", "exec", "ip", "link", "set", node, "up")

    @contextlib.contextmanager
    def crashed(self, node, process):
        """The node goes silent, and all in its pods dies. Its kubelet stays."""
        table = self.processes()
        runtime = next((each for each in processes.ancestors(process, table) if "shim" in each.name), None)
        shims = [
            each.pid
            for each in table.values()
            if runtime and (each.name, each.parent) == (runtime.name, runtime.parent)
        ]
        with self.cut(node) as silent:
            processes.send(list(processes.below(*shims)), signal.SIGKILL)
            yield silent and bool(shims)


SITES = {"local": Local, "ssh": Ssh, "slurm": Slurm, "oar": Oar, "sge": Sge, "kubernetes": Kubernetes}
