"""Making a scheduler's variables describe one run's part of a job, for `mpirun` and the user's own scripts.

The order's `job_part` has that part, and the provider's rules. `providers.base.PartVariable` says what those mean.
"""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING, Mapping

from ..rules import ranks
from ..rules.quoting import quote
from ..system import shells

if TYPE_CHECKING:
    from ..protocol.orders import PartRule
    from ..protocol.worker_messages import WorkerOrder


def gpus_here(variable: str) -> int:
    """How many GPUs the scheduler has given the job on this host, by the variable in which it says so."""
    count = os.environ.get(variable, "")
    return int(count) if count.isdigit() else 0


def variables(order: WorkerOrder, environment: Mapping[str, str]) -> dict[str, str]:
    """The variables to change. There are none outside a job, and in a container."""
    part = order.get("job_part")
    if not part:
        return {}
    has_fewer_hosts = len(part["hosts"]) < len(part["job_hosts"])
    applies = {
        "always": True,
        "fewer_hosts": has_fewer_hosts,
        "several_hosts": len(part["hosts"]) > 1,
        "shared_hosts": not part["alone"],
        "other_shape": has_fewer_hosts or not part["alone"] or bool(order.get("ranks")),
    }
    changes = {}
    for rule in part["rules"]:
        if applies[rule["when"]] and rule["source"] in environment:
            try:
                changes[rule["name"]] = rule["value"].format(part=_Part(order, environment, rule)).strip()
            except _NotKnownError:
                continue
    return changes


class _NotKnownError(Exception):
    """The job's variables or files do not have what a value is made from, so the variable stays as it is."""


class _Part:
    """What a rule's value may be made of. Each is worked out only if the value names it."""

    def __init__(self, order: WorkerOrder, environment: Mapping[str, str], rule: PartRule) -> None:
        self._order = order
        self._part = order["job_part"]
        self._hosts = self._part["hosts"]
        self._environment = environment
        self._rule = rule
        self._source = environment[rule["source"]]

    @property
    def old_value(self) -> str:
        return self._environment.get(self._rule["name"], "")

    @property
    def hosts(self) -> str:
        return ",".join(self._hosts)

    @property
    def host_count(self) -> int:
        return len(self._hosts)

    @property
    def ranks(self) -> int:
        return sum(ranks.counts(self._order))

    @property
    def ranks_per_host(self) -> int:
        return max(ranks.counts(self._order))

    @property
    def gpus(self) -> int:
        return sum(self._part["gpus"])

    @property
    def gpus_after_first_host(self) -> int:
        return sum(self._part["gpus"][1:])

    @property
    def counts(self) -> str:
        counts = []
        for count, times in re.findall(r"([0-9]+)(?:\(x([0-9]+)\))?", self._source):
            counts += [count] * int(times or 1)
        by_host = dict(zip(self._part["job_hosts"], counts))
        if not all(host in by_host for host in self._hosts):
            raise _NotKnownError
        return ",".join(by_host[host] for host in self._hosts)

    @property
    def host_file(self) -> str:
        return self._save("hosts", "".join(self._own_lines()))

    @property
    def host_file_with_ranks(self) -> str:
        rows = {line.split()[0]: line.split() for line in self._own_lines()}
        lines = [
            " ".join([host, str(count), *rows[host][2:]]) + "\n"
            for host, count in zip(self._hosts, ranks.counts(self._order))
            if count and host in rows
        ]
        return self._save("hosts", "".join(lines))

    @property
    def slots(self) -> int:
        return sum(count for _, count in self._own_slots())

    @property
    def hosts_and_slots(self) -> str:
        return " ".join(f"{host} {count}" for host, count in self._own_slots())

    @property
    def host_for_each_slot(self) -> str:
        return " ".join(host for host, count in self._own_slots() for _ in range(count))

    @property
    def wrapped_path(self) -> str:
        path = self._environment.get("PATH", os.defpath)
        name, option = self._rule["wraps"]
        program = shells.which(name, path)
        if not program:
            raise _NotKnownError
        others = ",".join(host for host in self._part["job_hosts"] if host not in self._hosts)
        script = f'#!/bin/sh\nexec {quote(program)} {option}{quote(others)} "$@"\n'
        return os.path.dirname(self._save(name, script)) + os.pathsep + path

    def _own_lines(self) -> list[str]:
        """Those lines of the source's file that begin with one of the run's hosts."""
        if not os.path.isfile(self._source):
            raise _NotKnownError
        with open(self._source, encoding="utf-8") as file:
            return [line for line in file if line.strip() and line.split()[0] in self._hosts]

    def _own_slots(self) -> list[tuple[str, int]]:
        if os.path.isabs(self._source):
            rows = [line.split() for line in self._own_lines()]
            return [(row[0], int(row[1]) if len(row) > 1 else 1) for row in rows]
        words = self._source.split()
        return [(host, int(count)) for host, count in zip(words[::2], words[1::2]) if host in self._hosts]

    def _save(self, name: str, text: str) -> str:
        """Write an executable file once for each content, and return its path. Several workers may do so at once."""
        import hashlib  # it takes time and memory, and most runs do without it

        folder = os.path.join(self._part["folder"], "share-" + hashlib.sha256(os.fsencode(text)).hexdigest()[:16])
        path = os.path.join(folder, name)
        if not os.path.exists(path):
            os.makedirs(folder, exist_ok=True)
            partial = f"{path}.{os.getpid()}"
            with open(partial, "wb") as file:
                file.write(os.fsencode(text))
            os.chmod(partial, 0o700)
            os.replace(partial, path)
        return path
