"""The one list of what a run cannot ask of a host that has no Python."""

from collections.abc import Callable
from typing import NamedTuple

from benchyard.agent.files.archives import TARBALL_ENDINGS
from benchyard.agent.protocol.worker_messages import WorkerOrder
from benchyard.agent.rules.quoting import fill


class Limit(NamedTuple):
    """A feature that needs Python on the host."""

    is_asked_for: Callable[[WorkerOrder], bool]
    message: str
    fails_run: bool = True  # otherwise the run goes on without it, and the user is told


def _has_venv_tarball(order: WorkerOrder) -> bool:
    if "prepare" not in order or "venv" not in order["prepare"]:
        return False
    return fill(order["prepare"]["venv"], order["names"]).endswith(TARBALL_ENDINGS)


LIMITS = (
    Limit(
        lambda order: "container" in order,
        "`container` needs Python on the host. Install it there, or run without a container",
    ),
    Limit(
        lambda order: isinstance(order.get("launch"), dict),
        "`launch: mpi` needs Python on the host. Install it there, or call mpirun in `run`",
    ),
    Limit(lambda order: "service" in order, "`service` needs Python 3.8 or later on the host"),
    Limit(lambda order: "tune" in order, "`tune` needs Python 3.8 or later on the host"),
    Limit(lambda order: "wrap" in order, "`wrap` needs Python 3.8 or later on the host"),
    Limit(
        _has_venv_tarball,
        "a `venv` that is a tarball needs Python on the host. Unpack it in `host_setup`, and name the folder",
    ),
    Limit(
        lambda order: "monitors" in order,
        "monitors need Python 3.8 or later on the host, so there are no readings.",
        fails_run=False,
    ),
)


def refusal(order: WorkerOrder) -> str | None:
    """Why the order cannot be carried out, if it cannot."""
    return next((limit.message for limit in LIMITS if limit.fails_run and limit.is_asked_for(order)), None)


def omissions(order: WorkerOrder) -> list[str]:
    """What the order will have to do without."""
    return [limit.message for limit in LIMITS if not limit.fails_run and limit.is_asked_for(order)]
