"""Hosts behind the user's own `ssh`, so that aliases, jump hosts, Kerberos and shared connections all just work."""

import asyncio
import os
import re
import shlex
import weakref
from collections.abc import Sequence
from typing import Annotated, NamedTuple

from benchyard.campaign.field_types import ListOf
from benchyard.campaign.site_keys import TEXT, Key
from benchyard.errors import SiteError
from benchyard.model.records import Target
from benchyard.model.site import SettingError, Site, SiteKind, SiteSettings
from benchyard.providers.provider import Provider
from benchyard.providers.settings import LOST_AFTER, SSH_OPTIONS
from benchyard.text import hostlist
from benchyard.transport import boot
from benchyard.transport.carrier import spawn
from benchyard.transport.python_start import BROKEN_PYTHON, NO_PYTHON, PYTHON_REMEDIES, first_line
from benchyard.transport.relay import BARE, ConnectionLostError, LoginError, Relay

# sshd starts to drop connections at ten that have not yet logged in, and a jump host counts all of ours.
_HANDSHAKES = 8
# From the start of ssh until the relay answers. A login profile on a shared disk can be this slow.
_START_LIMIT_S = 60
# These follow the site's options, and for ssh the first value of an option wins.
_OPTIONS = ("BatchMode=yes", "ControlMaster=no", "ClearAllForwardings=yes", "ForwardX11=no", "RemoteCommand=none")
_CONNECT_TIMEOUT_S = 10
_LOGIN_REFUSED = r"Permission denied \(|Too many authentication failures"
_KEY_CHANGED = "IDENTIFICATION HAS CHANGED"
_KEY_UNKNOWN = "Host key verification failed"
_NO_ALGORITHM = "Unable to negotiate"
_SLOW_HANDSHAKE = "timed out during banner exchange"
_BAD_OPTION = r"Bad configuration option|Can't open user config|(unknown|illegal) option"
_NO_ANSWER = r"timed out|refused|No route|unreachable|did not answer"


class _SshFailure(NamedTuple):
    """A way in which ssh fails."""

    pattern: str  # of what it prints
    error: type[SiteError]
    remedy: str  # where {ssh} stands for the command that reaches the host


_FAILURES = (
    _SshFailure(BROKEN_PYTHON, SiteError, PYTHON_REMEDIES[BROKEN_PYTHON]),
    _SshFailure(_KEY_CHANGED, SiteError, "If the host was reinstalled, remove its old key with `ssh-keygen -R`."),
    _SshFailure(_KEY_UNKNOWN, SiteError, "Run `{ssh}` once, and accept its key if it is the right one."),
    _SshFailure(
        _LOGIN_REFUSED,
        LoginError,
        "`{ssh}` must work with no prompt: add your key to the host or to ssh-agent, renew your ticket, "
        "or log in once with ControlMaster and ControlPersist set.",
    ),
    _SshFailure(_NO_ALGORITHM, SiteError, "Allow one of those in the site's `ssh_options`, or have its sshd updated."),
    _SshFailure(r"Could not resolve hostname", ConnectionLostError, "Check the name, and your ssh configuration."),
    _SshFailure(NO_PYTHON, SiteError, PYTHON_REMEDIES[NO_PYTHON]),
    _SshFailure(_BAD_OPTION, SiteError, "Check `ssh_options`."),
    _SshFailure(
        _SLOW_HANDSHAKE,
        ConnectionLostError,
        "Check that `{ssh}` works. If it is slow, give ssh a longer ConnectTimeout.",
    ),
    _SshFailure(_NO_ANSWER, ConnectionLostError, "Check that `{ssh}` works."),
)
_own_timeouts_s: dict[Target, int] = {}  # the user's own ConnectTimeout, where ours has been too short
# A semaphore belongs to one event loop, and the API may run several.
_handshake_slots: "weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore]" = (
    weakref.WeakKeyDictionary()
)


_HOSTS = Key(ListOf(TEXT), "For ssh: the hosts, such as alice@node[1-4].", convert=hostlist.expand)


class SshSettings(SiteSettings, frozen=True):
    """The keys of a site of SSH hosts."""

    site_kind = SiteKind.HOSTS

    hosts: Annotated[tuple[str, ...], _HOSTS] = ()
    ssh_options: Annotated[tuple[str, ...], SSH_OPTIONS] = ()
    lost_after: Annotated[float, LOST_AFTER] = 60.0

    @property
    def host_count(self) -> int:
        return len(self.hosts)

    def check(self, site: Site) -> None:
        if not self.hosts:
            raise SettingError("hosts", "name at least one host.")


class Ssh(Provider):
    """Serves a list of hosts, each through an `ssh` of its own."""

    settings_type = SshSettings

    def targets(self, site: Site) -> list[Target]:
        assert isinstance(site.settings, SshSettings)
        return [target(site, login, site.settings.ssh_options) for login in site.settings.hosts]

    async def connect(self, target: Target) -> Relay:
        return await connect(target)

    async def wait_for_login(self, target: Target) -> bool:
        return await wait_for_login(target)


def target(site: Site, login: str, options: Sequence[str]) -> Target:
    # The options may name files, so ssh starts in the folder of the site's description.
    folder = str(site.folder) if site.folder and options else None
    return Target(site.provider, login.rpartition("@")[2], site.python, site.root, login, tuple(options), folder)


def _command(target: Target, *options: str) -> list[str]:
    login = target.login or target.host
    if login.count(":") == 1:  # with more, it is an IPv6 address
        login, _, port = login.partition(":")
        return ["ssh", *target.options, *options, "-p", port, login]
    return ["ssh", *target.options, *options, login]


def _folder(target: Target) -> str | None:
    return target.folder if target.folder and os.path.isdir(target.folder) else None


async def connect(target: Target) -> Relay:
    """A host gets 10 seconds to answer, or the user's own ConnectTimeout if that is longer.

    Asking ssh for that takes a process, so it is done only once a connection has timed out.
    """
    try:
        return await _connect(target, _own_timeouts_s.get(target, _CONNECT_TIMEOUT_S))
    except ConnectionLostError as error:
        if not re.search("timed out|did not answer", str(error)) or target in _own_timeouts_s:
            raise
        own_s = await _configured_timeout_s(target)
        if own_s <= _CONNECT_TIMEOUT_S:
            raise
    _own_timeouts_s[target] = own_s
    return await _connect(target, own_s)


async def _configured_timeout_s(target: Target) -> int:
    """0 if the user has set none. `ssh -G` prints the configuration, and does not connect."""
    pipe = asyncio.subprocess.PIPE
    nothing = asyncio.subprocess.DEVNULL
    query = await asyncio.create_subprocess_exec(
        *_command(target, "-G"), stdin=nothing, stdout=pipe, stderr=nothing, cwd=_folder(target)
    )
    found = re.search(rb"^connecttimeout ([0-9]+)$", (await query.communicate())[0], re.MULTILINE)
    return int(found[1]) if found else 0


async def _connect(target: Target, timeout_s: int) -> Relay:
    options = ["-T"]
    for option in (*_OPTIONS, f"ConnectTimeout={timeout_s}"):
        options += ["-o", option]
    argv = [*_command(target, *options), "sh"]
    limit_s = _START_LIMIT_S + timeout_s - _CONNECT_TIMEOUT_S
    # BatchMode does not reach a jump host's ssh, which would otherwise ask for a password in a window.
    environment = {**os.environ, "SSH_ASKPASS_REQUIRE": "never"}
    slots = _handshake_slots.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(_HANDSHAKES))
    try:
        async with slots, asyncio.timeout(limit_s):
            carrier = await spawn(argv, target.host, folder=_folder(target), environment=environment)
            if target.python == BARE:
                return await boot.without_python(carrier)
            return await boot.start_relay(carrier, first_line(target.python))
    except TimeoutError:
        raise _explained(target, f"it did not answer within {limit_s} seconds") from None
    except OSError as error:
        raise SiteError(f"{target.host}: cannot start ssh: {error.strerror}. Install OpenSSH's client.") from None
    except ConnectionLostError as error:
        raise _explained(target, error.stderr) from None


def _explained(target: Target, stderr: str) -> SiteError:
    """The error for what ssh has printed."""
    lines = [line.strip("@ .\r") for line in stderr.splitlines() if line.strip()]
    ssh = shlex.join(_command(target))
    for failure in _FAILURES:
        for line in lines:
            if re.search(failure.pattern, line):
                return failure.error(f"{target.host}: {line.removeprefix('ssh: ')}. {failure.remedy.format(ssh=ssh)}")
    last = lines[-1] if lines else "the connection ended"
    return ConnectionLostError(f"{target.host}: {last}. Check that `{ssh} sh -c true` works.", stderr)


def has_answered(problem: str) -> bool:
    """Whether the host of a failed connection is there, and only turned us away or lacks Python."""
    answers = (*PYTHON_REMEDIES, _LOGIN_REFUSED, _KEY_CHANGED, _KEY_UNKNOWN, _NO_ALGORITHM)
    return bool(re.search("|".join(answers), problem))


async def wait_for_login(target: Target) -> bool:
    """Asks ssh for a shared connection. That makes no attempt to log in, which might lock the account."""
    pipe = asyncio.subprocess.PIPE
    nothing = asyncio.subprocess.DEVNULL
    while True:
        check = await asyncio.create_subprocess_exec(
            *_command(target, "-O", "check"), stdin=nothing, stdout=nothing, stderr=pipe, cwd=_folder(target)
        )
        _, stderr = await check.communicate()
        if check.returncode == 0:
            return True
        if b"Control socket" not in stderr:  # the user has set no ControlPath, so there never will be one
            return False
        await asyncio.sleep(1)
