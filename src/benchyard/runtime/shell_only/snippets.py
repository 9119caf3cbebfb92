"""The `sh` functions that are defined on a host, and small pieces of `sh` that several modules need. Pure."""

from collections.abc import Mapping

from benchyard.agent.rules.quoting import quote

KILL_AT_ONCE = 50  # as the third argument of `end_tree`

# For the channel's shell and for each attempt's.
#   clock               sets `now`: seconds, or nanoseconds and "n", or uptime and "u"
#   log_event WORDS     appends a line to the lease's `events`
#   is_alive PID        succeeds for a live process, and sets `birth`, which tells it from a later one with its id
#   find_tree MARK PIDS sets `found`: those processes, any with the mark in their environment, and all descendants.
#                       Its grep has no -F, with which busybox's would stop at the first NUL
#   end_tree MARK PIDS  ends them all. With a third argument of 50 it skips SIGTERM and the second of grace
COMMON_FUNCTIONS = r"""
unset MAKEFLAGS MFLAGS MAKELEVEL CDPATH
sh=$(command -v sh) detach=$(command -v setsid)
if [ "${EPOCHREALTIME-}" ]; then clock() { now=$EPOCHREALTIME; }
elif now=$(date +%N); [ ${#now} = 9 ] && [ "$now" -ge 0 ] 2>/dev/null; then clock() { now=$(date +%s%N)n; }
elif [ -r /proc/uptime ]; then clock() { read -r now rest </proc/uptime; now=${now}u; }
else clock() { now=$(date +%s); }
fi
log_event() { echo "$*" >>"$lease/events"; }
is_alive() {
  birth=0
  [ -d /proc/self ] || { kill -0 "$1" 2>/dev/null; return; }
  { read -r birth <"/proc/$1/stat"; } 2>/dev/null || return
  set -- ${birth##*) }; birth=${20}; [ "$1" != Z ]
}
find_tree() {
  found= new="$2 $(grep -ls -e "$1" /proc/[0-9]*/environ)"
  while :; do
    parents=
    for pid in $new; do
      pid=${pid#/proc/}; pid=${pid%/*}
      case "$found " in *" $pid "*) ;; *) is_alive $pid && found="$found $pid" parents="$parents|$pid";; esac
    done
    [ "$parents" ] || break
    new=$(grep -lsE "^PPid:[[:space:]]*(${parents#?})\$" /proc/[0-9]*/status)
  done
}
end_tree() {
  tries=${3:-0} found=$2
  while find_tree "$1" "$found"; [ "$found" ] && [ $tries -lt 200 ]; do
    [ -d /proc/self ] && groups= || groups=$(printf ' -%s' $found)
    if [ $tries = 0 ]; then kill -TERM $found $groups; elif [ $tries -ge 50 ]; then kill -KILL $found $groups; fi
    sleep 0.02 && tries=$((tries + 1)) || { sleep 1; tries=$((tries + 50)); }
  done 2>/dev/null
}
"""

# For an attempt's script. All that it waits for arrives as a line in one named pipe, descriptor 5, so it neither
# polls nor races with signals.
#   begin STEP                                 starts a step, such as `setup` or `run`
#   start NUMBER STDOUT STDERR ENTRY ARGV...   starts a process of the step, after the shell code in ENTRY
#   await LIMIT                                sees them all end, and fails if the step has
#   note_fault LOGS...                         keeps the attempt's first fault and the ends of these logs, and fails
#   barrier EVENT ORDER                        reports the event, and waits for the order
#   end_run                                    reports and ends what the command has left running
#   note_cut NOTE REASON FILES...              writes the note if a full disk seems to have cut a file short
#   conclude                                   reports the attempt's end
ATTEMPT_FUNCTIONS = r"""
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
    [ $step != run ] || {
      times >"$job/times.$number"; log_event took $key $from $now $(cat "$job/times.$number")
    }
    echo "exit $! $number $status" >&5
  ) &
}
set_alarm() {
  ( export "$own/alarm"
    exec $detach "$sh" -c 'sleep $0 || sleep $((${0%.*} + 1)); echo alarm $1 $$ >&5' $1 $step ) 2>/dev/null &
  alarm=$!
}
read_message() {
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
    read_message
    [ -z "$cancelled" ] || [ $step = teardown ] || halt=${halt:-cancelled}
    [ -z "$halt" ] || { [ "$stopped" ] || { clock; stopped=$now; }; end_tree "$mark" "$pids"; }
  done
  [ -z "$halt" ]
}
note_fault() {
  [ -z "$fault" ] || return 1
  fault="$step ${halt:-exit} $status $rank"
  [ "$stopped" ] || { clock; stopped=$now; }
  for log; do [ -h "$log" ] || tail -c 4096 "$log"; echo; done >"$job.said" 2>/dev/null
  return 1
}
end_run() {
  find_tree "$mark" ""
  [ "$found" ] || return 0
  [ "$halt" ] || {
    sleep 0.05 2>/dev/null; find_tree "$mark" ""
    [ -z "$found" ] || log_event left $key $(for pid in $found; do cat "/proc/$pid/comm"; done 2>/dev/null)
  }
  end_tree "$mark" ""
}
unprepared() { cat "$1" >"$setup_log"; note_fault "$1"; }
barrier() {
  begin $1; log_event $1 $key ${fault:+failed}
  [ -z "$fault" ] || return
  set_alarm 43200
  while eval "[ -z \"\$$2\$cancelled\$halt\" ]"; do read_message; done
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
  clock; log_event ended $key $started ${stopped:-$now} $now $kept $fault
  rm -rf "$job"
}
"""


def removal(*words: str) -> str:
    """Removes these paths, which are shell words, also where a run has made folders read-only."""
    paths = " ".join(words)
    return f"rm -rf {paths} 2>/dev/null || {{ chmod -R u+rwx {paths}; rm -rf {paths}; }} 2>/dev/null || :"


def marking(path: str, rank: int, n: int) -> str:
    """Marks a folder as the one in which the host of this rank works, in attempt `n`."""
    marker = f"{path}/.benchyard-host-{rank}.{n}"
    return f"mkdir -p {quote(path)} && true >{quote(marker)}"


def exports(variables: Mapping[str, str]) -> str:
    if not variables:
        return ":"
    return "export " + " ".join(quote(f"{name}={value}") for name, value in variables.items())
