"""The `sh` that carries out an order on its host. Pure."""

import os
from collections.abc import Mapping

from benchyard.agent.files import full_disk, links
from benchyard.agent.files.archives import TARBALL_ENDINGS
from benchyard.agent.protocol import folders
from benchyard.agent.protocol.folders import log_name
from benchyard.agent.protocol.wire import Message
from benchyard.agent.rules import ranks
from benchyard.agent.rules.placeholders import fill_command
from benchyard.agent.rules.quoting import fill, quote
from benchyard.model.plan import digest

_LEAST_STEP_LIMIT_S = 600.0

# For the channel's shell and for each attempt's. `clock` sets `now`: seconds, or nanoseconds and "n", or uptime and
# "u". `born` succeeds for a live process, and sets what tells it from a later one with its id. `end_tree MARK PIDS`
# ends those processes, any with the mark in their environment, and all their descendants. With -F,
# busybox's grep would stop at the first NUL.
TOOLS = r"""
unset MAKEFLAGS MFLAGS MAKELEVEL CDPATH
sh=$(command -v sh) detach=$(command -v setsid)
if [ "${EPOCHREALTIME-}" ]; then clock() { now=$EPOCHREALTIME; }
elif now=$(date +%N); [ ${#now} = 9 ] && [ "$now" -ge 0 ] 2>/dev/null; then clock() { now=$(date +%s%N)n; }
elif [ -r /proc/uptime ]; then clock() { read -r now rest </proc/uptime; now=${now}u; }
else clock() { now=$(date +%s); }
fi
say() { echo "$*" >>"$lease/events"; }
born() {
  birth=0
  [ -d /proc/self ] || { kill -0 "$1" 2>/dev/null; return; }
  { read -r birth <"/proc/$1/stat"; } 2>/dev/null || return
  set -- ${birth##*) }; birth=${20}; [ "$1" != Z ]
}
family() {
  found= new="$2 $(grep -ls -e "$1" /proc/[0-9]*/environ)"
  while :; do
    parents=
    for pid in $new; do
      pid=${pid#/proc/}; pid=${pid%/*}
      case "$found " in *" $pid "*) ;; *) born $pid && found="$found $pid" parents="$parents|$pid";; esac
    done
    [ "$parents" ] || break
    new=$(grep -lsE "^PPid:[[:space:]]*(${parents#?})\$" /proc/[0-9]*/status)
  done
}
end_tree() {
  tries=${3:-0} found=$2
  while family "$1" "$found"; [ "$found" ] && [ $tries -lt 200 ]; do
    [ -d /proc/self ] && groups= || groups=$(printf ' -%s' $found)
    if [ $tries = 0 ]; then kill -TERM $found $groups; elif [ $tries -ge 50 ]; then kill -KILL $found $groups; fi
    sleep 0.02 && tries=$((tries + 1)) || { sleep 1; tries=$((tries + 50)); }
  done 2>/dev/null
}
"""

# All that an attempt waits for arrives as a line in one named pipe, descriptor 5, so it neither polls nor races with
# signals. `start NUMBER STDOUT STDERR ENTRY ARGV...` begins a process of the step, and `await LIMIT` sees them all end.
_RUNNER = r"""
job=$lease/$key own=BENCHYARD_STEP=${lease##*/}.$key
fault= stopped= cancelled= go= finish= activated= prepared= pids= alarm= left=0
clock; started=$now
find_shell() { shell=$(command -v bash) && shell="$shell -eo pipefail" || shell="$sh -e"; }
begin() { step=$1 mark=$own/$1 halt= status=0 rank=0; }
start() {
  left=$((left + 1))
  (
    number=$1 out=$2 err=$3 entry=$4; shift 4
    set -- "$entry" "$mark" $detach "$@"
    clock; from=$now
    ( eval "$activated"; eval "$1" || exit; export "$2"; shift 2; exec "$@" ) >>"$out" 2>>"$err" 5>&- &
    echo "up $!" >&5
    wait $!; status=$?; clock
    [ $step != run ] || { times >"$job/times.$number"; say took $key $from $now $(cat "$job/times.$number"); }
    echo "exit $! $number $status" >&5
  ) &
}
set_alarm() {
  ( export "$own/alarm"
    exec $detach "$sh" -c 'sleep $0 || sleep $((${0%.*} + 1)); echo alarm $1 $$ >&5' $1 $step ) 2>/dev/null &
  alarm=$!
}
hear() {
  IFS= read -r line <&5 || return
  case $line in "env "*) activated="$activated${line#env }
"; return;; esac
  set -- $line
  case $1 in
    up) pids="$pids $2 ";;
    exit) left=$((left - 1)) pids=${pids%% $2 *}${pids#* $2 }
      [ $4 = 0 ] || [ "$halt" ] || halt=exit rank=$3 status=$4;;
    alarm) [ $3 != "$alarm" ] || alarm=; [ $2 != $step ] || halt=${halt:-timeout};;
    cancel) cancelled=1; [ $step != teardown ] || set_alarm 60;;
    go) go=1;;
    finish) finish=1;;
  esac
}
await() {
  [ -z "$1" ] || set_alarm $1
  while [ $left -gt 0 ]; do
    hear
    [ -z "$cancelled" ] || [ $step = teardown ] || halt=${halt:-cancelled}
    [ -z "$halt" ] || { [ "$stopped" ] || { clock; stopped=$now; }; end_tree "$mark" "$pids"; }
  done
  [ -z "$halt" ]
}
blame() {
  [ -z "$fault" ] || return 1
  fault="$step ${halt:-exit} $status $rank"
  [ "$stopped" ] || { clock; stopped=$now; }
  for log; do [ -h "$log" ] || tail -c 4096 "$log"; echo; done >"$job.said" 2>/dev/null
  return 1
}
end_run() {
  family "$mark" ""
  [ "$found" ] || return 0
  [ "$halt" ] || {
    sleep 0.05 2>/dev/null; family "$mark" ""
    [ -z "$found" ] || say left $key $(for pid in $found; do cat "/proc/$pid/comm"; done 2>/dev/null)
  }
  end_tree "$mark" ""
}
unprepared() { cat "$1" >"$setup_log"; blame "$1"; }
meet() {
  begin $1; say $1 $key ${fault:+failed}
  [ -z "$fault" ] || return
  set_alarm 43200
  while eval "[ -z \"\$$2\$cancelled\$halt\" ]"; do hear; done
  [ -z "$halt" ] || cancelled=1
}
note_cut() {
  note=$1 reason=$2; shift 2
  for file; do
    [ -s "$file" ] && [ $(($(wc -c <"$file") % block)) = 0 ] || continue
    set -- $(df -Pk "$dir" | tail -n 1)
    [ "${4:-$small_kb}" -ge $small_kb ] || echo "$reason" >"$note"
    return 0
  done
}
conclude() {
  set -- $(df -Pk "$lease" | tail -n 1)
  [ "${4:-256}" -ge 256 ] || [ "$2" = 0 ] || fault="disk full 0 0"
  [ -d "$dir" ] && kept=1 || kept=0
  clock; say ended $key $started ${stopped:-$now} $now $kept $fault
  rm -rf "$job"
}
"""
# The environment goes back through the pipe, since it may hold secrets.
_REPORT = """export -p | while IFS= read -r line; do printf 'env %s\\n' "$line"; done >"$0" """
_REFUSALS = {
    "container": "`container` needs Python on the host. Install it there, or run without a container",
    "mpi": "`launch: mpi` needs Python on the host. Install it there, or call mpirun in `run`",
    "venv": "a `venv` that is a tarball needs Python on the host. Unpack it in `host_setup`, and name the folder",
}


def removal(*words: str) -> str:
    """Also where a run has made folders read-only."""
    paths = " ".join(words)
    return f"rm -rf {paths} 2>/dev/null || {{ chmod -R u+rwx {paths}; rm -rf {paths}; }} 2>/dev/null || :"


def marking(path: str, rank: int, n: int) -> str:
    return f"mkdir -p {quote(path)} && true >{quote(f'{path}/.benchyard-host-{rank}.{n}')}"


def exports(variables: Mapping[str, str]) -> str:
    return " ".join(["export", *(quote(f"{name}={value}") for name, value in variables.items())]) if variables else ":"


def _path(base: str, path: str) -> str:
    home = path == "~" or path.startswith("~/")
    return f'"$HOME"{quote(path[1:])}' if home else quote(os.path.normpath(os.path.join(base, path)))


class Script:
    """`order` has its `names` and `devices`. `known` is what its last event says that needs no word from the host."""

    def __init__(self, order: Message, lease: str) -> None:
        self._order = order
        self._lease = lease
        self._names = order["names"]
        self._dir = self._names["run.dir"]
        self._host = order.get("rank", 0)
        self._together = len(self._names["run.hosts"]) > 1
        self._ranks = ranks.here(order)
        self._logs = folders.logs_of(self._host, tuple(rank.number for rank in self._ranks))
        self._limit = f"{max(order['timeout'], _LEAST_STEP_LIMIT_S):.0f}" if order.get("timeout") else "''"
        self.known: Message = {"image": order["image"]} if "image" in order else {}
        self.known.update({"logs": self._logs} if self._together else {}, large=order.get("keep", False))
        self.host_setup: str | None = None
        self.refusal: str | None = None
        try:
            self._steps = self._attempt()
        except ValueError as error:
            self.refusal = str(error)
            self.host_setup = None
            self._steps = "begin refused; blame"

    def text(self, key: str) -> str:
        order = self._order
        folder = quote(self._dir)
        lines = [f"lease={quote(self._lease)} key={key} dir={folder} setup_log={self._log('setup.log', self._host)}"]
        lines += [TOOLS, _RUNNER, f"attempt() {{\n{self._steps}\n}}", "begin folder"]
        lines += [f'if ( {self._folder()} ) 2>"$job/said"; then attempt; else blame "$job/said"; fi']
        lines += [self._mark(), "meet ran finish"] * self._together
        if "teardown" in order and not self.refusal:
            lines += ['tear_down() {\nmkdir -p "$dir"; [ -z "$cancelled" ] || { begin teardown; set_alarm 60; }']
            lines += [self._untimed("teardown"), "}", '[ -z "$prepared" ] || tear_down']
        if order.get("timeout") or self._together or {"setup", "teardown", "prepare"}.intersection(order):
            lines += ['end_tree "$own/" "$alarm"']
        if order.get("keep"):
            lines += self._seal_output()
        if order.get("discard") and not self._together:
            lines += [removal(folder)]
        logs = " ".join(name for name in self._logs if name != "stdout" or not order.get("needed"))
        lines += [f'set --; for log in {logs}; do [ -s "$dir/$log" ] || set -- "$@" "$dir/$log"; done; rm -f "$@"']
        lines += ['[ "$fault" ] || rmdir "$dir" 2>/dev/null'] * (not order.get("keep") and not self._together)
        return "\n".join([*lines, "conclude\n"])

    def _seal_output(self) -> list[str]:
        """Copy linked metric files as `links` does, and look for the sign of a cut that `shortage` describes."""
        lines = []
        files = [quote(f"{self._dir}/{name}") for name in self._logs if name.startswith("std")]
        for name in self._order.get("metric_files", ()):
            file = quote(f"{self._dir}/{name}")
            copy = quote(f"{self._dir}/{links.copy_name(name)}")
            is_linked = " || ".join(f"[ -h {quote(f'{self._dir}/{part}')} ]" for part in links.way_to(name))
            lines.append(f"if {{ {is_linked}; }} && cat {file} >{copy}.$$; then mv -f {copy}.$$ {copy}")
            lines.append(f"elif [ -e {copy} ] || [ -e {copy}.$$ ]; then rm -f {copy} {copy}.$$; fi")
            files.append(file)
        lines.append(f"block={full_disk.BLOCK_BYTES} small_kb={full_disk.SMALL_BYTES >> 10}")
        note = self._log(folders.INCOMPLETE, self._host)
        lines.append(f"note_cut {note} {quote(full_disk.REASON)} {' '.join(files)}")
        return lines

    def _log(self, name: str, number: int) -> str:
        return quote(f"{self._dir}/{log_name(name, number)}")

    def _mark(self) -> str:
        return marking(self._dir, self._host, self._order["n"]) if self._together else ":"

    def _folder(self) -> str:
        """As `folders.Folders.make` has it."""
        old = ":" if self._together else '[ ! -e "$dir" ] || mv "$dir" "$dir.old-$$"'
        if earlier := self._order.get("earlier_logs"):
            aside = f'"$dir"/{quote(earlier)}'
            old = f'[ ! -h {aside} ] || rm {aside}; for log in {" ".join(self._logs)}; do [ ! -e "$dir/$log" ] || '
            old += f'{{ mkdir -p {aside} && mv "$dir/$log" {aside}; }}; done'
        empty = "".join(f' && true >"$dir/{name}"' for name in self._logs if name.startswith("std"))
        return f'{old} && mkdir -p "$dir"{empty} && {self._mark()}'

    def _argv(self, command: str | list[str]) -> str:
        if isinstance(command, list):
            return " ".join(map(quote, command))
        shell = self._order.get("shell")
        words = " ".join(map(quote, shell[:-1] if shell[-1] == "-c" else shell)) if shell else "$shell"
        return f"{words} -c {quote(command)} benchyard"

    def _untimed(self, name: str) -> str:
        log = self._log(f"{name}.log", self._host)
        argv = self._argv(fill_command(self._order[name], self._names))
        return f"begin {name}; start 0 {log} {log} enter {argv}; await {self._limit} || blame {log} || return"

    def _attempt(self) -> str:
        order = self._order
        names = self._names
        command = self.known["command"] = fill_command(order["run"], names)
        if "container" in order or isinstance(order.get("launch"), dict):
            raise ValueError(_REFUSALS["container" if "container" in order else "mpi"])
        for key in sorted(order.keys() & {"tune", "wrap"}):
            raise ValueError(f"`{key}` needs Python 3.8 or later on the host")
        if "monitors" in order:
            self.known["faults"] = ["monitors need Python 3.8 or later on the host, so there are no readings."]
        prepare = order.get("prepare", {})
        shared = {name: fill(text, names) for name, text in prepare.get("env", {}).items()}
        own = {**ranks.rendezvous(order), **{name: fill(text, names) for name, text in order.get("env", {}).items()}}
        own.update(order["devices"])
        self.known["env"] = {**own, **shared}
        lines = ["find_shell", *self._preparation(prepare, shared)]
        for name, text in order.get("templates", {}).items():
            path = os.path.join(self._dir, name)
            partial = quote(f"{path}.{os.urandom(4).hex()}")  # another host may write the same file
            write = f"mkdir -p {quote(os.path.dirname(path))} && printf %s {quote(fill(text, names))} >{partial}"
            lines += [f'begin templates; ( {write} && mv {partial} {quote(path)} ) 2>"$job/said" ||']
            lines += ['  blame "$job/said" || return']
        workdir = _path(order["base"], fill(order.get("workdir", ""), names))
        lines += [f'begin workdir; [ -d {workdir} ] || {{ printf %s {workdir} >"$job/said"; blame "$job/said"; }} ||']
        lines += ["  return", f"enter() {{ cd {workdir} && {exports({**own, 'BENCHYARD_RUN_DIR': self._dir})}; }}"]
        lines += ["prepared=1", *([self._untimed("setup")] if "setup" in order else [])]
        lines += ["meet ready go"] * self._together
        lines += ['begin run; [ -z "$cancelled" ] || { halt=cancelled; blame; return; }']
        if self._ranks and not order.get("rehearse"):
            lines += ["clock; started=$now"]
            for number, variables in self._ranks:
                logs = f"{self._log('stdout', number)} {self._log('stderr', number)}"
                lines += [f"start {number} {logs} {quote(f'enter && {exports(variables)}')} {self._argv(command)}"]
            timeout = f"{order['timeout']:.3f}" if order.get("timeout") else "''"
            lines += [f'await {timeout} || {{ n=.$rank; n=${{n%.0}}; blame "$dir/stdout$n" "$dir/stderr$n"; }}']
            lines += ["end_run"]
        return "\n".join(lines)

    def _preparation(self, prepare: Message, env: Mapping[str, str]) -> list[str]:
        """Leaves in `activated` the shell code that gives each later command its environment."""
        base = self._order["base"]
        lines = [f"activated={quote(exports(env))}"]
        entry = quote(f"cd {quote(base)} && export BENCHYARD_RUN_DIR=") + '\\"\\$place\\"'
        if "host_setup" in prepare:
            command = fill_command(prepare["host_setup"], self._names)
            named = {name: value for name, value in env.items() if name in str(command)}
            self.host_setup = f"setup-{digest(repr((command, named)).encode())[:16]}"
            # Its mark is not the attempt's, so what it starts in the background stays for the lease.
            lines += [
                f"begin host_setup; place=$lease/{self.host_setup}; log=$place/setup.log",
                'if [ -s "$place.end" ]; then read -r status halt <"$place.end"; else',
                f'  mark=BENCHYARD_STEP=${{lease##*/}}.{self.host_setup}; mkdir -p "$place"; true >"$log"',
                f'  start 0 "$log" "$log" {entry} {self._argv(command)}; await {self._limit}',
                '  [ "$halt" = cancelled ] || { echo $status $halt >"$place.end"; say prepared $key; }',
                'fi; [ -z "$halt" ] || unprepared "$log" || return; find_shell',
            ]
        if "activate" in prepare:
            activate = fill_command(prepare["activate"], self._names)
            script = f'{activate}\n"$BENCHYARD_SH" -c {quote(_REPORT)} "$BENCHYARD_PIPE"'
            entry += quote(' "BENCHYARD_SH=$sh" "BENCHYARD_PIPE=$job/pipe"')
            lines += [
                f'begin activate; place=$job log=$job/setup.log; start 0 "$log" "$log" {entry} {self._argv(script)}',
                f'activated=; await {self._limit} || unprepared "$log" || return',
                '[ "$activated" ] || { halt=early; unprepared "$log"; return; }',
            ]
        if "venv" in prepare:
            venv = fill(prepare["venv"], self._names)
            if venv.endswith(TARBALL_ENDINGS):
                raise ValueError(_REFUSALS["venv"])
            path = _path(base, venv)
            enter = f'\nunset PYTHONHOME; VIRTUAL_ENV={path}; export VIRTUAL_ENV PATH="$VIRTUAL_ENV/bin:$PATH"'
            lines += [f'begin venv; [ -d {path}/bin ] || {{ printf %s {path} >"$job/said"; blame "$job/said"; }} ||']
            lines += ["  return", f"activated=$activated{quote(enter)}"]
        return lines
