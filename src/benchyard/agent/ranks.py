"""The processes that an attempt starts on this host, for each way of launching."""

from __future__ import annotations

import os
import shutil
from typing import Iterable, Mapping, NamedTuple

from .wire import Message

_styles: dict[str, bool] = {}


class Rank(NamedTuple):
    """`number` is the process's place among those of all hosts."""

    number: int
    variables: dict[str, str]


def counts(order: Message) -> list[int]:
    """Ranks per host: in blocks, with the first hosts taking any remainder."""
    hosts = len(order["names"]["run.hosts"])
    each, extra = divmod(order.get("ranks") or hosts, hosts)
    return [each + (rank < extra) for rank in range(hosts)]


def rendezvous(order: Message) -> dict[str, str]:
    names = order["names"]
    if "launch" not in order and len(names["run.hosts"]) == 1:
        return {}
    return {
        "MASTER_ADDR": names["run.master"],
        "MASTER_PORT": names["run.port"],
        "NNODES": str(len(names["run.hosts"])),
        "NODE_RANK": names["host.rank"],
    }


def here(order: Message) -> list[Rank]:
    host, launch = order.get("rank", 0), order.get("launch")
    if launch == "per-node":
        return [Rank(host, {})]
    if launch != "per-rank":
        return [] if host else [Rank(0, {})]
    per_host = counts(order)
    first, sizes = sum(per_host[:host]), {"WORLD_SIZE": str(sum(per_host)), "LOCAL_WORLD_SIZE": str(per_host[host])}
    return [
        Rank(first + local, {"RANK": str(first + local), "LOCAL_RANK": str(local), **sizes})
        for local in range(per_host[host])
    ]


def mpirun(order: Message, environment: Mapping[str, str], exported: Iterable[str]) -> list[str]:
    """Write the host file, and return the words that go before the program."""
    path = environment.get("PATH", os.defpath)
    launcher = shutil.which("mpirun", path=path) or shutil.which("mpiexec", path=path)
    if not launcher:
        raise ValueError("there is no mpirun or mpiexec on PATH. Load MPI in `activate`")
    open_mpi, per_host = _is_open_mpi(launcher, environment), counts(order)
    hostfile = os.path.join(order["names"]["run.dir"], "hostfile")
    with open(hostfile, "w", encoding="utf-8") as file:
        for host, count in zip(order["names"]["run.hosts"], per_host):
            if count:
                file.write(f"{host} slots={count}\n" if open_mpi else f"{host}:{count}\n")
    words = [launcher, "--hostfile" if open_mpi else "-f", hostfile, "-n", str(sum(per_host))]
    if open_mpi:
        # Unlike MPICH, it passes on only the variables that it is told to. NODE_RANK would be wrong elsewhere.
        words += [word for name in sorted(set(exported) - {"NODE_RANK"}) for word in ("-x", name)]
        words += ["--allow-run-as-root"] if os.getuid() == 0 else []
    return [*words, *order["launch"]["mpi"]]


def _is_open_mpi(launcher: str, environment: Mapping[str, str]) -> bool:
    if launcher not in _styles:
        import subprocess

        try:
            reply = subprocess.run([launcher, "--version"], env=dict(environment), capture_output=True, timeout=60)
        except subprocess.TimeoutExpired:
            raise ValueError(f"`{launcher} --version` does not answer") from None
        _styles[launcher] = any(name in reply.stdout + reply.stderr for name in (b"Open MPI", b"OpenRTE", b"Spectrum"))
    return _styles[launcher]
