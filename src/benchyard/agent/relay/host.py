"""Handlers for the requests about the host itself. Modules that few relays need are imported late."""

from __future__ import annotations

import os
import socket
from typing import TYPE_CHECKING, Any, Mapping, Sequence

from ..files import permissions
from ..protocol import folders
from ..system import facts
from ..system.ports import free_ports
from ..tuning import tuning_lock

if TYPE_CHECKING:
    from ..protocol.orders import Facts, MonitorSettings, TuneSettings
    from ..protocol.replies import Area


def gather_facts(secrets: Mapping[str, str], engines: Sequence[Sequence[str]]) -> Facts:
    """Settings that a killed run has left changed are put back first, so that the facts do not show them."""
    faults = tuning_lock.recover(facts.login_environment())
    found = facts.gather(secrets)
    if faults:
        found["faults"] = faults
    if engines:
        found.update(facts.engines([list(engine) for engine in engines]))
    return found


def check_conditions(
    tunes: Sequence[TuneSettings], monitors: Sequence[MonitorSettings], sudo: bool
) -> tuple[list[str], list[str]]:
    from ..monitors import sampling
    from ..tuning import host_tuning

    environment = facts.login_environment()
    obstacles = [host_tuning.obstacle(tune, sudo, environment) for tune in tunes]
    monitor_faults = sampling.foreseen(list(monitors), sudo, environment)
    return [obstacle for obstacle in obstacles if obstacle], monitor_faults


def look_up_programs(names: list[str], search_paths: list[str], images: list[Any]) -> dict[str, Any]:
    from ..system import programs

    return programs.look_up(names, search_paths, images)


def make_area(root: str | None, need_room: bool, alone: bool = False) -> Area:
    """Others must not be able to plant orders or code there."""
    top = folders.expanded(root or "~/.cache")
    path = os.path.join(top, f"benchyard-{os.getuid()}")
    permissions.make_private(path)
    exposure = None if alone else permissions.exposure(top)
    if exposure:
        raise ValueError(exposure)
    if need_room and folders.is_full(path, try_writing=True):
        raise folders.full_disk_error(path)
    disk = os.statvfs(path)
    return {"area": os.path.realpath(path), "free_bytes": disk.f_bavail * disk.f_frsize}


def free_port() -> int:
    return free_ports(1)[0]


def resolves(names: Sequence[str]) -> bool:
    try:
        return all(socket.getaddrinfo(name, None) for name in names)
    except OSError:
        return False


def read_tails(paths: Sequence[str], most_bytes: int) -> dict[str, str]:
    return {path: folders.tail(path, most_bytes) for path in paths if os.path.isfile(path)}


def fetch(url: str, limit_s: float) -> tuple[int, str]:
    import http.client
    import urllib.error
    import urllib.request

    try:
        request = urllib.request.Request(url, headers={"Accept": "application/json"})
        with urllib.request.urlopen(request, timeout=limit_s) as reply:
            return reply.status, reply.read().decode(errors="replace")
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode(errors="replace")
    except (OSError, http.client.HTTPException) as error:
        return 0, str(getattr(error, "reason", error))
