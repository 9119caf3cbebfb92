"""The script of a job that only holds its hosts, and what ends that job if we die."""

import contextlib
import shlex

from benchyard.agent.protocol import layout, requests
from benchyard.errors import SiteError
from benchyard.providers import recording
from benchyard.providers.base import Scheduler
from benchyard.providers.front_end import FrontEnd
from benchyard.providers.settings import SchedulerSite

_LONGEST_HEARTBEAT_S = 10
_HEARTBEATS_BEFORE_LOST = 5
_UNTIL_WALLTIME = "#!/bin/sh\nwhile sleep 60; do :; done\n"
_WHILE_HEARTBEAT = """\
#!/bin/sh
# Holds the hosts while benchyard keeps changing this file.
heartbeat={heartbeat} unchanged_s=0 before=
while [ -e "$heartbeat" ] && [ "$unchanged_s" -lt {lost_after_s} ]; do
    sleep 1
    now=$(cat "$heartbeat" 2>/dev/null)
    if [ "$now" = "$before" ]; then unchanged_s=$((unchanged_s + 1)); else unchanged_s=0 before=$now; fi
done
"""


async def create_hold(front: FrontEnd, site: SchedulerSite, folder: str) -> str:
    """Make the job's folder, and return the path of its script.

    Unless the site has `keep`, the script ends by itself once the relay on the front end has stopped its heartbeat.
    """
    if site.settings.keep:
        script = _UNTIL_WALLTIME
        every_s = None
    else:
        heartbeat = shlex.quote(f"{folder}/{layout.HEARTBEAT}")
        script = _WHILE_HEARTBEAT.format(heartbeat=heartbeat, lost_after_s=max(2, int(site.lost_after)))
        every_s = min(_LONGEST_HEARTBEAT_S, site.lost_after / _HEARTBEATS_BEFORE_LOST)
    await front.relay.ask(requests.create_hold, folder=folder, script=script, every_s=every_s)
    return f"{folder}/{layout.HOLD_SCRIPT}"


async def cancel_on_exit(front: FrontEnd, scheduler: Scheduler, job_id: str) -> None:
    """Have the relay cancel a job when it loses us. The heartbeat would not end a job that still waits."""
    with contextlib.suppress(SiteError):
        commands = await recording.cancel_commands(scheduler, front, [job_id])
        await front.relay.ask(requests.run_on_exit, commands=[(command.argv, command.env) for command in commands])


async def do_nothing_on_exit(front: FrontEnd) -> None:
    await front.relay.ask(requests.run_on_exit, commands=[])
