"""The sites: how each is described, where its disks and daemons are, and how its hosts are broken."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

from support.lab.clusters import QUEUES, Cluster
from support.lab.kube import Kube
from support.lab.labs import SCRIPTS, Hosts, exported, script

from endurance import processes, ways

_IMAGE = "localhost/benchyard-lab/base:1"


def small_disk(path):
    """In the private mount namespace that each site's process has."""
    path.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16M", "tmpfs", path], check=True)
    return path


def _is_up(name):
    return not subprocess.run(["bash", SCRIPTS / name, "exec", "true"], capture_output=True, cwd="/").returncode


def _take_down(name):
    """A lab cannot end while one of its processes is a zombie, and its orphans are ours to reap."""
    with subprocess.Popen(["bash", SCRIPTS / name, "down"], cwd="/") as down:
        while down.poll() is None:
            processes.reap_orphans([down])
            time.sleep(0.05)
    assert down.returncode == 0, f"{name} down has failed"


class Site:
    """The hosts see the folder `shared`, which is `seen` here. A lab that was up already is left up."""

    has_hosts = False
    has_shared_disk = False
    has_engine = False
    daemons = ()  # the names of the scheduler's or the engine's processes
    faults_in_a_campaign = 25
    poll_s = 0.5  # between two looks for a run that is at work
    stopping_s = 1  # for which commands may outlast Ctrl-C
    hindsight_s = 0  # for which a scheduler may still end the jobs of a host that has returned
    tops = ()

    def __init__(self, bench, undo):
        self.bench = bench
        self.environment = {}
        self.task_keys = {}
        self.scratch = bench.folder.parent  # a file that changed in the campaign's folder would put results in doubt
        self.messages = self.scratch / "messages"  # those of benchyard, and a line for each fault
        self.shared = self.scratch / "shared"
        self.seen = self.shared
        self.seen.mkdir(0o777)

    def processes(self):
        return processes.below(os.getpid(), *self.tops)

    def disks(self):
        """All on which the hosts work."""
        return []

    def disk_of(self, process):
        return Path(f"/proc/{process.pid}/root{self.root}")

    def queue(self):
        """The campaigns' jobs, pods or containers."""
        return []

    def clear(self):
        pass

    def repair(self):
        """After a fault that could not be undone."""


class Local(Site):
    """This machine."""

    def __init__(self, bench, undo):
        super().__init__(bench, undo)
        self.root = small_disk(self.scratch / "small")
        undo.callback(subprocess.run, ["umount", "-l", self.root])
        self.keys = {"provider": "local", "slots": 3}
        self.environment["BENCHYARD_SHARING_DIR"] = str(
            self.scratch / "sharing"
        )  # or other labs would take turns with this one
        self.ways = ways.local_ways(self.root)

    def disks(self):
        return [self.root]

    def disk_of(self, process):
        return self.root


class Engine(Local):
    """This machine, with every command in a container. The engine is started after the disks, so that it sees them."""

    has_engine = True
    faults_in_a_campaign = 18

    def __init__(self, bench, undo):
        super().__init__(bench, undo)
        _take_down(self.script)
        undo.callback(_take_down, self.script)
        script(self.script, "up")
        self.engine = self._set_up_engine()
        self.ways = ways.container_ways(self.root)
        mounts = [f"{self.shared}:{self.shared}"]
        self.task_keys = {"container": {"image": _IMAGE, "engine": self.engine, "mounts": mounts}}

    def _ask(self, *words, timeout_s=60):
        environment = {**os.environ, **self.environment}
        argv = [*self.engine, *words]
        return subprocess.run(argv, env=environment, capture_output=True, text=True, timeout=timeout_s, cwd="/").stdout

    def queue(self):
        return self._ask("ps", "-aq").split()

    def kill_containers(self):
        running = self._ask("ps", "-q").split()
        return bool(running and self._ask("kill", *running))

    def clear(self):
        if left := self.queue():
            self._ask("kill", *left)
            self._ask("rm", "-f", *left)


class Docker(Engine):
    """The lab's Docker."""

    script = "docker.sh"
    daemons = ("dockerd",)

    def _set_up_engine(self):
        self.environment |= exported(self.script)
        return ["docker"]

    def daemon_answers(self):
        try:
            return bool(self._ask("ps", timeout_s=2))
        except subprocess.TimeoutExpired:
            return False


class Podman(Engine):
    """The lab's Podman, as root."""

    script = "podman.sh"

    def _set_up_engine(self):
        script(self.script, "exec", "podman", "load", "-qi", f"{os.environ['LAB_DIR']}/images/base.tar")
        return ["bash", str(SCRIPTS / self.script), "exec", "podman"]


class Ssh(Site):
    """The lab's four hosts."""

    provider = "ssh"
    root = "/small"
    has_hosts = True
    ways = ways.SSH_WAYS
    faults_in_a_campaign = 14

    def __init__(self, bench, undo):
        if not _is_up("hosts.sh"):
            undo.callback(_take_down, "hosts.sh")
        super().__init__(bench, undo)
        self.lab = Hosts(fresh=False)
        self._cluster = Cluster(self.lab, bench, self.provider)
        state = Path(self.lab.ssh_config).parent
        self.tops = [int((state / "front.pid").read_text().split()[0])]
        self.shared = self._cluster.shared
        self._front = Path(f"/proc/{self.tops[0]}/root")
        self.seen = state / "shared" / Path(self.shared).name
        self.keys = {"provider": self.provider, "ssh_options": ["-F", self.lab.ssh_config], "root": self.root}
        self.keys |= self._more_keys()

    def _more_keys(self):
        return {"hosts": ["alice@node[1-4]"], "lost_after": "25s"}

    def disks(self):
        return [self._front / "srv/small", *(self._front / "run/lab/small").iterdir()]

    def repair(self):
        self.lab.do("up")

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
    """A scheduler on the lab's hosts, reached through its front end."""

    root = "/srv/small"
    has_shared_disk = True
    hindsight_s = 40
    faults_in_a_campaign = 10
    poll_s = 1
    stopping_s = 15

    def __init__(self, bench, undo):
        super().__init__(bench, undo)
        if not (self._front / "run/lab" / self.provider / "ready").exists():
            script(f"{self.provider}.sh", "up")
        self.queue = self._cluster.queue

    def _more_keys(self):
        return {"login": "bob@front", "poll": "4s", "lost_after": "40s"}

    def clear(self):
        self._cluster.clear()

    def report_restart(self, node):
        """For a scheduler that does not notice it by itself."""

    def daemon_answers(self):
        return bool(self._cluster.front(f"timeout -s KILL 2 {self.question} >/dev/null 2>&1 && echo; true"))


class Slurm(Batch):
    """The lab's Slurm."""

    provider = "slurm"
    daemons = ("slurmctld",)
    question = QUEUES["slurm"]
    ways = ways.SLURM_WAYS


class Oar(Batch):
    """The lab's OAR."""

    provider = "oar"
    daemons = ("postgres", "Almighty")
    question = "psql -h 127.0.0.1 -U oar -c 'select 1'"
    ways = ways.OAR_WAYS

    @contextlib.contextmanager
    def crashed(self, node, process):
        with super().crashed(node, process) as proof:
            yield proof
        self._trust()

    def report_restart(self, node):
        """With no controller, OAR would keep the node's jobs until their wall time."""
        self.lab.do("exec", "sh", "-c", f"oarnodesetting -h {node} -s Absent; oarnodesetting -h {node} -s Alive; true")

    def _trust(self):
        """OAR never again uses a node that it has suspected, unless it is told to."""
        self.lab.do("exec", "sh", "-c", "oarnodesetting -n -s Alive --sql \"state = 'Suspected'\"; true")

    def clear(self):
        super().clear()
        self._trust()


class Sge(Batch):
    """The lab's Grid Engine."""

    provider = "sge"
    daemons = ("sge_qmaster",)
    question = "qstat"
    ways = ways.SLURM_WAYS


class Kubernetes(Site):
    """The lab's cluster, in a namespace of its own."""

    root = "/small"
    daemons = ("kube-apiserver",)
    has_hosts = True
    hindsight_s = 10
    faults_in_a_campaign = 12
    poll_s = 1
    stopping_s = 15
    ways = ways.KUBERNETES_WAYS

    def __init__(self, bench, undo):
        super().__init__(bench, undo)
        if not _is_up("k8s.sh"):
            undo.callback(_take_down, "k8s.sh")
        self._kube = Kube()
        self._namespace = self._kube.namespace()
        undo.callback(self._namespace.delete)
        self.tops = [int((self._kube.folder / "pid").read_text())]
        self.environment = self._namespace.environment
        self.queue = self._namespace.left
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

    def daemon_answers(self):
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
        own_shim = next((above for above in processes.ancestors(process, table) if "shim" in above.name), None)
        shims = []
        if own_shim:
            siblings = [other for other in table.values() if other.parent == own_shim.parent]
            shims = [other.pid for other in siblings if other.name == own_shim.name]
        with self.cut(node) as silent:
            processes.send(list(processes.below(*shims)), signal.SIGKILL)
            yield silent and bool(shims)


SITES = {site.__name__.lower(): site for site in (Local, Docker, Podman, Ssh, Slurm, Oar, Sge, Kubernetes)}
