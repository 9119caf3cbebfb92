"""Installing an operating system on a job's hosts, with `kadeploy3` on the front end."""

import asyncio
import logging
import os
import re
from collections.abc import Sequence

from benchyard.campaign.sites import Deploy, Site
from benchyard.model.plan import digest
from benchyard.providers.base import SchedulerUnreachableError, SubmitRejectedError
from benchyard.providers.front_end import CommandResult, FrontEnd

log = logging.getLogger("benchyard")

# In root's home, which a deployment replaces.
_MARK = ".benchyard-image"
_LIMIT_S = 3600
_AT_ONCE = 32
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


def ssh(site: Site, host: str) -> list[str]:
    # With a login, the site's options are for the way there, and name files that the front end does not have.
    own = [] if site.login else site.ssh_options
    return ["ssh", *own, "-T", *(word for option in _SSH_OPTIONS for word in ("-o", option)), f"root@{host}"]


async def deploy(shell: FrontEnd, site: Site, settings: Deploy, hosts: Sequence[str]) -> list[str]:
    image = _image(shell, settings.image)
    described = await shell.read(image[1:]) if image[0] == "-a" else {}
    mark = digest("\0".join([*image, *described.values(), *settings.options]).encode())
    ready = await _where(shell, site, hosts, f"grep -qx {mark} {_MARK}")
    if ready:
        log.info(f"{site.label}: {settings.image} is already on {_names(hosts, ready)}.")
    reasons: dict[str, str] = {}
    for attempt in range(settings.tries):
        if not (left := [host for host in hosts if host not in ready]):
            break
        log.info(f"{site.label}: deploying {settings.image} on {', '.join(left)}{' again' * bool(attempt)}.")
        installed, done = await _kadeploy(shell, [*image, *settings.options], left)
        ready |= await _where(shell, site, installed, f"echo {mark} >{_MARK}")
        reasons = {host: "ssh as root fails" if host in installed else _reason(host, done) for host in left}
    lost = ", ".join(f"{host} ({reasons[host]})" for host in hosts if host not in ready)
    if len(ready) < settings.min_nodes:
        raise SubmitRejectedError(
            f"{settings.image} came up on {len(ready)} of {len(hosts)} nodes, and `min_nodes` is {settings.min_nodes}."
            + f" It failed on {lost}." * bool(lost)
        )
    if lost:
        log.warning(f"{site.label}: going on without {lost}, where {settings.image} did not come up.")
    deployed = [host for host in hosts if host in ready]
    if deployed[1:]:
        await _introduce(shell, site, deployed)
    return deployed


async def _introduce(shell: FrontEnd, site: Site, hosts: Sequence[str]) -> None:
    """Let root on each host log in to the others, as mpirun must. No private key leaves the host that made it."""
    slots = asyncio.Semaphore(_AT_ONCE)

    async def on(host: str, command: str, stdin: str = "") -> CommandResult:
        async with slots:
            return await shell.run([*ssh(site, host), command], stdin=stdin, folder=_folder(site))

    made = dict(zip(hosts, await asyncio.gather(*(on(host, _MAKE_KEY) for host in hosts)), strict=True))
    keys = {host: match for host, done in made.items() if not done.code and (match := _KEY.search(done.stdout))}
    # Open MPI drops a name's domain.
    names = [name for host, match in keys.items() for name in (host, host.partition(".")[0], match["address"])]
    lines = [f"Host {' '.join(dict.fromkeys(filter(None, names)))}", *(match["key"] for match in keys.values())]
    told = await asyncio.gather(*(on(host, _TRUST, _lines(lines)) for host in keys))
    failed = {host: done for host, done in made.items() if host not in keys}
    failed |= {host: done for host, done in zip(keys, told, strict=True) if done.code != 0}
    if failed:
        why = next(iter(failed.values())).words
        log.warning(
            f"{site.label}: ssh between the nodes, which MPI needs, is not set up on {', '.join(failed)}: {why}"
        )


def _folder(site: Site) -> str | None:
    return str(site.folder) if site.folder and site.ssh_options and not site.login else None


def _names(hosts: Sequence[str], among: set[str]) -> str:
    return ", ".join(host for host in hosts if host in among)


def _image(shell: FrontEnd, image: str) -> list[str]:
    if "/" not in image and not image.endswith((".yaml", ".yml", ".env", ".dsc")):
        return ["-e", image]
    home = shell.environment.get("HOME", "")
    return ["-a", image if "://" in image else os.path.join(home, image.removeprefix("~/"))]


async def _where(shell: FrontEnd, site: Site, hosts: Sequence[str], command: str) -> set[str]:
    """The hosts on which this command succeeds, as root."""
    if not hosts:
        return set()
    # The sh keeps ssh's status from xargs, which gives up at 255.
    each = ["sh", "-c", 'if "$@" </dev/null >/dev/null; then echo "$0"; fi', "%HOST%", *ssh(site, "%HOST%"), command]
    argv = ["xargs", "-P", str(_AT_ONCE), "-I", "%HOST%", *each]
    done = await shell.run(argv, stdin=_lines(hosts), folder=_folder(site), timeout_s=120 + len(hosts))
    if done.code:
        raise SchedulerUnreachableError(f"cannot test the nodes by ssh: {done.words}")
    return set(done.stdout.split()) & set(hosts)


def _lines(hosts: Sequence[str]) -> str:
    return "".join(f"{host}\n" for host in hosts)


async def _kadeploy(shell: FrontEnd, options: Sequence[str], hosts: Sequence[str]) -> tuple[list[str], CommandResult]:
    """The hosts that it lists as deployed. Its exit status does not say whether any failed."""
    made = await shell.run(["mktemp", "-d"])
    if made.code != 0:
        raise SchedulerUnreachableError(f"mktemp: {made.words}")
    folder = made.stdout.strip()
    good = os.path.join(folder, "ok")
    bad = os.path.join(folder, "ko")
    try:
        argv = ["kadeploy3", "-f", "-", "-k", "-o", good, "-n", bad, *options]
        done = await shell.run(argv, stdin=_lines(hosts), timeout_s=_LIMIT_S)
        lists = await shell.read([good, bad])
    finally:
        await shell.run(["rm", "-rf", folder])
    if done.code and not "".join(lists.values()).strip():
        raise SubmitRejectedError(f"kadeploy3: {done.words}")
    listed = set(lists.get(good, "").split())
    return [host for host in hosts if host in listed], done


def _reason(host: str, done: CommandResult) -> str:
    for line in reversed(done.stdout.splitlines()):
        if line.startswith(f"{host} (") and line.endswith(")"):
            return line[len(host) + 2 : -1]
    return "kadeploy3 did not finish" if done.code is None else "kadeploy3 gave no reason"
