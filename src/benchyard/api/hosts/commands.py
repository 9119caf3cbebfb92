"""What `exec`, `put` and `get` need beside a `HostGroup`: choosing its site, and folding what its hosts answer."""

import contextlib
from collections.abc import Iterable, Sequence

from benchyard.api import sites
from benchyard.api.hosts.group import HostGroup, Reply
from benchyard.campaign.field_types import checked
from benchyard.display.host_names import folded
from benchyard.errors import InputError, Place, SiteError
from benchyard.model.site import DEFAULT_SITE, SiteKind
from benchyard.text import quantities
from benchyard.text.printable import plain, printable
from benchyard.text.units import readable


def open_group(choices: Sequence[str], campaign: str | None) -> contextlib.closing[HostGroup]:
    """The hosts of the one site that the user has chosen, or that the campaign uses."""
    if len(choices) > 1:
        raise InputError("this command works on one site. Give either one --site or --hosts.")
    if campaign is not None and not choices:
        chosen = sites.only(sites.used_by(campaign), campaign, f"--campaign {campaign} --site ")
        choice = chosen.name
    else:
        choice = choices[0] if choices else DEFAULT_SITE
        chosen = sites.only(sites.choose(choice, campaign), choice, f"--site {choice}:")
    if chosen.kind is SiteKind.BATCH and not chosen.reserves:
        advice = f"Write --site {choice}@JOB for a job that you hold, or give the site `nodes` to reserve some."
        raise InputError(f'the site "{chosen.name}" has hosts only within a job. {advice}')
    return contextlib.closing(HostGroup(chosen, choice))


def timeout_s(given: str | None) -> float | None:
    return None if given is None else checked(quantities.duration, given, Place("--timeout"))


def folded_stdout(replies: Sequence[Reply]) -> str:
    outputs = _alike((reply.host, reply.stdout) for reply in replies)
    return "".join(_block(names, printable(plain(text.encode()))) + "\n" for names, text in outputs)


def reply_messages(group: HostGroup, replies: Sequence[Reply]) -> list[str]:
    """The hosts' stderr, their exit codes, and the problems of those that were not reached. Each is folded apart."""
    reached = [reply for reply in replies if reply.exit_code is not None]
    errors = _alike((reply.host, reply.stderr) for reply in reached)
    exit_codes = _alike((reply.host, str(reply.exit_code or "")) for reply in reached)
    lost = [host for host, reply in zip(group.hosts, replies, strict=True) if reply.exit_code is None]
    return [
        *(_block(f"{names} (stderr)", plain(text.encode())) for names, text in errors),
        *(f"{names}: exit code {code}" for names, code in exit_codes),
        *(f"Error: {host.problem}" for host in lost),
    ]


def copy_messages(group: HostGroup, outcomes: Sequence[int | SiteError], verb: str) -> list[str]:
    """How much each host has sent or received, and what went wrong on the others."""
    copied = [(host.name, size) for host, size in zip(group.hosts, outcomes, strict=True) if isinstance(size, int)]
    sizes = _alike((name, readable(size, "B")) for name, size in copied)
    errors = [f"Error: {outcome}" for outcome in outcomes if isinstance(outcome, SiteError)]
    return [*(f"{names}: {size} {verb}" for names, size in sizes), *errors]


def copy_status(group: HostGroup, outcomes: Sequence[int | SiteError]) -> int:
    """The exit status: that of an unusable site if any host is, or 1 if a copy failed for another reason."""
    if any(host.problem for host in group.hosts):
        return SiteError.exit_status
    return 1 if any(isinstance(outcome, SiteError) for outcome in outcomes) else 0


def _alike(texts: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Each text that is not empty, after the range of hosts that gave it."""
    hosts: dict[str, list[str]] = {}
    for host, text in texts:
        hosts.setdefault(text, []).append(host)
    return [(folded(names), text) for text, names in hosts.items() if text]


def _block(title: str, text: str) -> str:
    return f"--- {title} ---\n" + text.removesuffix("\n")
