"""Installing an operating system on a job's hosts, with `kadeploy3` on the front end."""

import asyncio
import logging
import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from benchyard.campaign import keys
from benchyard.campaign.field_types import Either, Fixed, Record
from benchyard.campaign.site_keys import NUMBER, WORDS, Key
from benchyard.model.plan import digest
from benchyard.providers.base import SchedulerUnreachableError, SubmitRejectedError
from benchyard.providers.front_end import CommandResult, FrontEnd

log = logging.getLogger("benchyard")

# Says what we have installed on a host. It is in root's home, which a deployment replaces.
_MARK_FILE = ".benchyard-image"
# A deployment takes minutes, with two reboots. This only keeps one that hangs from holding the job for ever.
_TIMEOUT_S = 3600
# So as not to flood the front end.
_SSH_AT_ONCE = 32
_SSH_OPTIONS = (
    # Each deployment makes a new host key.
    *("StrictHostKeyChecking=no", "UserKnownHostsFile=/dev/null", "GlobalKnownHostsFile=/dev/null", "LogLevel=ERROR"),
    *("BatchMode=yes", "ConnectTimeout=10", "ServerAliveInterval=30", "ControlPath=none"),
    *("ClearAllForwardings=yes", "ForwardX11=no", "RemoteCommand=none"),
)
_MAKE_KEY = """set -e; umask 077; mkdir -p .ssh
[ -s .ssh/benchyard ] || ssh-keygen -q -t ed25519 -N '' -C benchyard -f .ssh/benchyard </dev/null
key=$(cat .ssh/benchyard.pub); set -- $SSH_CONNECTION; echo "$key at $3"
"""
_KEY = re.compile(r"^(?P<key>ssh-ed25519 [\w+/=]+ benchyard) at (?P<address>[\w.:]*)", re.MULTILINE)
# Reads a line for ssh's configuration, and then the keys. What is there already is not added again.
_TRUST = r"""set -e; umask 077; cd .ssh; touch config authorized_keys; read -r hosts
grep -qxF "$hosts" config || printf '%s\n' '' "$hosts" '  IdentityFile ~/.ssh/benchyard' \
  '  StrictHostKeyChecking no' '  UserKnownHostsFile /dev/null' '  LogLevel ERROR' >>config
[ -z "$(tail -c 1 authorized_keys)" ] || echo >>authorized_keys
while read -r key; do grep -qxF "$key" authorized_keys || echo "$key" >>authorized_keys; done
"""


class Deploy(msgspec.Struct, frozen=True, omit_defaults=True):
    """The value of a site's `deploy`."""

    image: str
    tries: int = 3
    min_nodes: int = 1
    options: tuple[str, ...] = ()


def _deploy(given: str | dict[str, Any]) -> Deploy:
    if isinstance(given, str):
        return Deploy(given)
    if "image" not in given:
        raise ValueError("`deploy` needs an `image`.")
    return msgspec.convert(given, Deploy)


_DEPLOY_FIELDS = Record(
    {
        "image": (Fixed(keys.image_name), "The name of a Kadeploy environment, or the path of its description there."),
        "tries": (NUMBER, "How often a node is tried. Default: 3."),
        "min_nodes": (NUMBER, "The fewest nodes to go on with. Default: 1."),
        "options": (WORDS, "More options for kadeploy3."),
    }
)
DEPLOY = Key(
    Either(Fixed(keys.image_name), _DEPLOY_FIELDS),
    "For OAR: an operating system to install with Kadeploy.",
    convert=_deploy,
)


class _KadeployRun(NamedTuple):
    """One run of kadeploy3."""

    installed: list[str]
    result: CommandResult

    def failure(self, host: str) -> str:
        """Why a host that is not ready afterwards is not."""
        if host in self.installed:
            return "ssh as root fails"
        for line in reversed(self.result.stdout.splitlines()):
            if line.startswith(f"{host} (") and line.endswith(")"):
                return line[len(host) + 2 : -1]
        return "kadeploy3 did not finish" if self.result.code is None else "kadeploy3 gave no reason"


class Kadeploy:
    """Deploys one site's image, and reaches the deployed hosts as root."""

    def __init__(self, settings: Deploy, label: str, ssh_options: Sequence[str], folder: Path | None) -> None:
        self._settings = settings
        self._label = label
        self._ssh_options = ssh_options
        # Where ssh starts, since its options may name files.
        self._folder = str(folder) if folder and ssh_options else None

    def enter(self, host: str) -> list[str]:
        """The words that start a command on a deployed host."""
        if self._folder:
            return ["sh", "-c", 'cd "$0" && exec "$@"', self._folder, *self._ssh(host)]
        return self._ssh(host)

    async def deploy(self, front: FrontEnd, hosts: Sequence[str]) -> list[str]:
        """The hosts that have the image afterwards. Those that have it already are left alone."""
        settings = self._settings
        image_options = _image_options(front, settings.image)
        descriptions = await front.read(image_options[1:]) if image_options[0] == "-a" else {}
        mark = digest("\0".join([*image_options, *descriptions.values(), *settings.options]).encode())
        ready = await self._succeeding(front, hosts, f"grep -qx {mark} {_MARK_FILE}")
        if ready:
            log.info(f"{self._label}: {settings.image} is already on {', '.join(_among(hosts, ready))}.")
        failures: dict[str, str] = {}
        for number in range(settings.tries):
            left = [host for host in hosts if host not in ready]
            if not left:
                break
            again = " again" if number else ""
            log.info(f"{self._label}: deploying {settings.image} on {', '.join(left)}{again}.")
            last_run = await _run_kadeploy(front, [*image_options, *settings.options], left)
            ready |= await self._succeeding(front, last_run.installed, f"echo {mark} >{_MARK_FILE}")
            failures = {host: last_run.failure(host) for host in left if host not in ready}
        self._report(len(ready), len(hosts), failures)
        deployed = _among(hosts, ready)
        if len(deployed) > 1:
            await self._exchange_keys(front, deployed)
        return deployed

    def _report(self, ready: int, total: int, failures: dict[str, str]) -> None:
        """Raise if too few hosts are ready, or else warn of those that are not."""
        settings = self._settings
        lost = ", ".join(f"{host} ({reason})" for host, reason in failures.items())
        if ready < settings.min_nodes:
            message = f"{settings.image} came up on {ready} of {total} nodes, and `min_nodes` is {settings.min_nodes}."
            if lost:
                message += f" It failed on {lost}."
            raise SubmitRejectedError(message)
        if lost:
            log.warning(f"{self._label}: going on without {lost}, where {settings.image} did not come up.")

    async def _exchange_keys(self, front: FrontEnd, hosts: Sequence[str]) -> None:
        """Let root on each host log in to the others, as mpirun must. No private key leaves the host that made it."""
        failures: dict[str, CommandResult] = {}
        public_keys: dict[str, str] = {}
        names: list[str] = []
        for host, result in (await self._run_on_all(front, hosts, _MAKE_KEY)).items():
            found = _KEY.search(result.stdout)
            if result.code or not found:
                failures[host] = result
                continue
            public_keys[host] = found["key"]
            # Open MPI drops a name's domain.
            names += [host, host.partition(".")[0], found["address"]]
        host_line = f"Host {' '.join(dict.fromkeys(filter(None, names)))}"
        trusted = await self._run_on_all(front, public_keys, _TRUST, _lines([host_line, *public_keys.values()]))
        failures |= {host: result for host, result in trusted.items() if result.code != 0}
        if failures:
            problem = f"ssh between the nodes, which MPI needs, is not set up on {', '.join(failures)}"
            log.warning(f"{self._label}: {problem}: {next(iter(failures.values())).words}")

    async def _run_on_all(
        self, front: FrontEnd, hosts: Collection[str], script: str, stdin: str = ""
    ) -> dict[str, CommandResult]:
        slots = asyncio.Semaphore(_SSH_AT_ONCE)

        async def run_on(host: str) -> CommandResult:
            async with slots:
                return await front.run([*self._ssh(host), script], stdin=stdin, folder=self._folder)

        return dict(zip(hosts, await asyncio.gather(*map(run_on, hosts)), strict=True))

    async def _succeeding(self, front: FrontEnd, hosts: Sequence[str], script: str) -> set[str]:
        """The hosts on which this script succeeds, as root."""
        if not hosts:
            return set()
        # The sh keeps ssh's status from xargs, which gives up at 255.
        name_on_success = ["sh", "-c", 'if "$@" </dev/null >/dev/null; then echo "$0"; fi', "%HOST%"]
        argv = ["xargs", "-P", str(_SSH_AT_ONCE), "-I", "%HOST%", *name_on_success, *self._ssh("%HOST%"), script]
        result = await front.run(argv, stdin=_lines(hosts), folder=self._folder, timeout_s=120 + len(hosts))
        if result.code:
            raise SchedulerUnreachableError(f"cannot test the nodes by ssh: {result.words}")
        return set(result.stdout.split()) & set(hosts)

    def _ssh(self, host: str) -> list[str]:
        argv = ["ssh", *self._ssh_options, "-T"]
        for option in _SSH_OPTIONS:
            argv += ["-o", option]
        return [*argv, f"root@{host}"]


def _among(hosts: Sequence[str], chosen: Collection[str]) -> list[str]:
    return [host for host in hosts if host in chosen]


def _lines(texts: Iterable[str]) -> str:
    return "".join(f"{text}\n" for text in texts)


def _image_options(front: FrontEnd, image: str) -> list[str]:
    """-e names an environment that the site has, and -a the file or address of a description."""
    if "/" not in image and not image.endswith((".yaml", ".yml", ".env", ".dsc")):
        return ["-e", image]
    if "://" in image:
        return ["-a", image]
    return ["-a", os.path.join(front.environment.get("HOME", ""), image.removeprefix("~/"))]


async def _run_kadeploy(front: FrontEnd, options: Sequence[str], hosts: Sequence[str]) -> _KadeployRun:
    """Its exit status does not say whether any host failed. Only its lists do."""
    made = await front.run(["mktemp", "-d"])
    if made.code != 0:
        raise SchedulerUnreachableError(f"mktemp: {made.words}")
    folder = made.stdout.strip()
    good_list = os.path.join(folder, "ok")
    bad_list = os.path.join(folder, "ko")
    try:
        argv = ["kadeploy3", "-f", "-", "-k", "-o", good_list, "-n", bad_list, *options]
        result = await front.run(argv, stdin=_lines(hosts), timeout_s=_TIMEOUT_S)
        lists = await front.read([good_list, bad_list])
    finally:
        await front.run(["rm", "-rf", folder])
    if result.code and not "".join(lists.values()).strip():
        raise SubmitRejectedError(f"kadeploy3: {result.words}")
    return _KadeployRun(_among(hosts, set(lists.get(good_list, "").split())), result)
