"""`--hosts @FILE`: a host file as MPI reads it, or as a scheduler writes it for a job."""

import os
import re
from pathlib import Path

from benchyard.campaign.document import MAX_FILE_BYTES, read_bytes
from benchyard.campaign.field_types import checked
from benchyard.errors import InputError, Place, shorten
from benchyard.text import hostlist
from benchyard.text.encoding import read_text

# Open MPI's words for how many ranks a host takes. A task's `resources` decide that here.
_COUNTS = ("slots", "max_slots", "max-slots", "cpu", "count")
_FIRST_UNRESERVED_PORT = 1024
_SSH_PORT = 22


def read(name: str) -> list[str]:
    """The hosts in the file's order, each once, however many lines name it."""
    if not name:
        raise InputError("name a file after the @, as in @hosts.txt.", Place("--hosts"))
    text = read_text(read_bytes(Path(os.path.expanduser(name)), MAX_FILE_BYTES, Place("--hosts")), name)
    hosts: dict[str, str] = {}  # by their names in lower case
    seen = set()
    for number, line in enumerate(text.split("\n"), 1):
        entry = line.partition("#")[0].strip()
        if not entry or entry in seen:
            continue
        seen.add(entry)
        for host in checked(_hosts, entry, Place(name, number)):
            hosts.setdefault(host.lower(), host)
        if len(hosts) > hostlist.MAX_HOSTS:
            raise InputError(f"a site is limited to {hostlist.MAX_HOSTS:,} hosts.", Place(name, number))
    if not hosts:
        raise InputError("the file names no host. Write one on each line, such as node1.", Place(name))
    return list(hosts.values())


def _hosts(entry: str) -> list[str]:
    """The hosts of one line. Raises ValueError with advice."""
    # Spaces around = and after a comma do not begin a new word.
    joined = re.sub(r" ?([=,]) ?", r"\1", " ".join(entry.split()))
    pattern, *words = joined.split(" ")
    hosts = hostlist.expand([pattern])
    settings = dict(map(_setting, words))
    if settings.get("slots") == 0:
        return []
    if "port" in settings:
        return hostlist.expand(f"{host}:{settings['port']}" for host in hosts)
    for host in hosts:
        _check_port(host)
    return hosts


def _setting(word: str) -> tuple[str, int]:
    key, _, value = word.lower().rstrip(",").rpartition("=")
    key = key or "slots"  # LSF and Grid Engine write the count alone
    if key not in (*_COUNTS, "port") or not re.fullmatch(r"[0-9]{1,9}", value):
        advice = "A line has one host or range, then perhaps slots=N or port=N. Begin a comment with #."
        raise ValueError(f'"{shorten(word)}" is not understood here. {advice}')
    return key, int(value)


def _check_port(host: str) -> None:
    """MPICH writes a host's number of ranks where ssh has its port."""
    name, colon, digits = host.partition(":")
    if colon and digits.isdigit() and int(digits) < _FIRST_UNRESERVED_PORT and int(digits) != _SSH_PORT:
        advice = f'Write "{name} slots={digits}" or "{name} port={digits}".'
        raise ValueError(f'in "{shorten(host)}", {digits} may be a number of ranks or a port. {advice}')
