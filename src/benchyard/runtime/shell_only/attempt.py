"""An attempt that holds a slot on a host with no Python, and the `sh` that starts, signals and checks it. Pure."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

from benchyard.agent.protocol import folders
from benchyard.agent.protocol.events import EndedEvent
from benchyard.agent.rules.quoting import quote
from benchyard.runtime.shell_only.snippets import exports


@dataclass
class ShellAttempt:
    """An attempt that holds a slot.

    It is stored in the lease's `orders` file, from which a later controller reads it, so its fields must stay.
    """

    key: str  # stands for it in the lease's log, and names its script's folder
    id: str
    n: int
    dir: str  # its folder on the host
    takes: tuple[int, int, int, bool]  # as in its order
    gpus: list[str]
    secrets: list[str]  # their names
    seal: str  # a digest that is too short to give the secrets away, but tells other values from them
    timeout: float | None
    ranked: bool  # whether a failure names the rank
    host_setup: str | None  # the name of that step
    refusal: str | None  # why it cannot be carried out here
    known: EndedEvent  # what its last event will say, as far as that is known yet
    took: list[list[str]] = field(default_factory=list)  # the words of each process's `took` line
    unread_scripts: list[str] = field(default_factory=list)  # the names of the files in its order's
    directive_prefixes: dict[str, bool] = field(default_factory=dict)  # likewise
    heads: list[int] = field(default_factory=list)  # the positions of those files whose start its script has copied

    def launch(self, script: str, environment: Mapping[str, str]) -> str:
        """The `sh` that starts it. It is recorded first, and its pipe is open before any order can be sent there."""
        return (
            f'job=$lease/{self.key}; mkdir "$job" && mkfifo "$job/pipe" &&\n'
            f'printf %s {quote(script)} >"$job/script" &&\n'
            f"printf '%s\\n' {quote(json.dumps(asdict(self)))} >>\"$lease/orders\" &&\n"
            f"clock && log_event began {self.key} $now || exit\n"
            '( exec 5<>"$job/pipe" 3<&- 4>&- >/dev/null 2>&1; pidfile=$job/pid; set -- $detach "$sh" "$job/script"\n'
            f'  ( {exports(environment)}; exec "$@" ) & is_alive $!; echo $! $birth >"$pidfile" ) || :'
        )

    def remove_logs(self) -> str:
        """Removes the logs that an earlier attempt has left in its folder, and leaves a note of that."""
        folder = quote(self.dir)
        logs = " ".join(f"{folder}/{name} {folder}/{name}.[0-9]*" for name in folders.LOGS)
        note = quote(f"{self.dir}/{folders.INCOMPLETE}")
        return f"rm -f {logs}; [ ! -d {folder} ] || echo {folders.LOGS_REMOVED} >{note}"

    def send(self, order: str) -> str:
        """The pipe is opened for reading too, so that this does not wait for a script that has ended."""
        pipe = f'"$lease/{self.key}/pipe"'
        return f"[ ! -p {pipe} ] || echo {quote(order)} 2>/dev/null 1<>{pipe}"

    def report_if_dead(self) -> str:
        """The `sh` that reports it as lost if its script is gone. An end that it reported first still counts."""
        return (
            f'{{ read -r pid was <"$lease/{self.key}/pid"; }} 2>/dev/null &&\n'
            'is_alive $pid && [ $birth = "$was" ] || {\n'
            f'  end_tree "BENCHYARD_STEP=${{lease##*/}}.{self.key}/" ""; [ -d {quote(self.dir)} ] && kept=1 || kept=0\n'
            f"  clock; log_event ended {self.key} - $now $now $kept run lost 0 0 || exit; }}"
        )
