"""`reserve`: a site's hosts, to run commands on and to copy files to and from, all at once."""

import concurrent.futures
import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence

from benchyard.api import sites
from benchyard.api.hosts.group import MOST_NAMED, HostGroup, OnLine, Reply
from benchyard.campaign.field_types import checked
from benchyard.errors import InputError, Place, SiteError
from benchyard.text import quantities

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def reserve(site: PathLike = "local", *, nodes: int | None = None, walltime: str | None = None) -> Iterator["Hosts"]:
    """The first `nodes` usable hosts of a site, or all of them, for a `with` block and for `walltime` at most.

    `site` is a name, a site's file, or `ssh:` and a list of hosts. What commands leave running ends with the block.
    On a site with a scheduler, a job holds the hosts, and this waits until it has begun.
    """
    chosen = sites.only(sites.choose(os.fspath(site)), os.fspath(site), f"{os.fspath(site)}:")
    count = None if nodes is None else checked(quantities.count(1), nodes, Place("nodes"))
    walltime_s = _seconds(walltime, "walltime")
    with contextlib.closing(HostGroup(chosen, os.fspath(site), count, walltime_s)) as group:
        group.take_usable(count)
        if walltime_s:
            group.limit(walltime_s)
        yield Hosts(group)


class Hosts:
    """The hosts that `reserve` gives. Commands and paths may hold placeholders, which are filled in per host."""

    def __init__(self, group: HostGroup) -> None:
        self._group = group

    @property
    def names(self) -> list[str]:
        """In the order of `host.rank`."""
        return [host.name for host in self._group.hosts]

    @property
    def job(self) -> str | None:
        """The id of the scheduler's job that holds the hosts. None where there is no scheduler."""
        return self._group.reservation.job if self._group.reservation else None

    def __repr__(self) -> str:
        return f"<benchyard.Hosts {', '.join(self.names)}>"

    def run(
        self, command: str | Sequence[str], *, timeout: str | None = None, on_line: OnLine | None = None
    ) -> list[Reply]:
        """Run a script or a list of arguments on every host. A failure raises nothing: see `Reply.ok`.

        `on_line(host, line)` is called for each line of stdout and stderr as it comes. If it raises, the command ends.
        """
        return self._group.run(command, _seconds(timeout, "timeout"), on_line=_function(on_line))

    def start(
        self, command: str | Sequence[str], *, timeout: str | None = None, on_line: OnLine | None = None
    ) -> "concurrent.futures.Future[list[Reply]]":
        """As `run`, but returns at once. `result()` then waits for the replies, and `cancel()` ends the command."""
        return self._group.start(command, _seconds(timeout, "timeout"), _function(on_line))

    def put(self, source: PathLike | Sequence[PathLike], dest: PathLike = ".") -> None:
        """Copy files and folders to every host. Raises SiteError, once the others are done, if that fails on any."""
        sources = [source] if isinstance(source, str | os.PathLike) else source
        _raise_any(self._group.put([os.fspath(each) for each in sources], os.fspath(dest)))

    def get(self, source: PathLike, dest: PathLike = ".") -> None:
        """Copy a file or folder from every host to `dest`/HOST, or to `dest` itself if that has a placeholder."""
        _raise_any(self._group.get(os.fspath(source), os.fspath(dest)))


def _seconds(given: str | None, name: str) -> float | None:
    return None if given is None else checked(quantities.duration, given, Place(name))


def _function(given: OnLine | None) -> OnLine | None:
    if given is not None and not callable(given):
        raise InputError("expected a function of a host's name and a line, such as print.", Place("on_line"))
    return given


def _raise_any(outcomes: Iterable[int | SiteError]) -> None:
    if failures := [str(outcome) for outcome in outcomes if isinstance(outcome, SiteError)]:
        raise SiteError("\n".join(failures[:MOST_NAMED]))
