"""The `sh` script that carries out an order on its host. Pure. The functions that it calls are in `snippets`."""

import os
import re
from collections.abc import Mapping

from benchyard.agent.files import full_disk, links
from benchyard.agent.protocol import folders
from benchyard.agent.protocol.events import EndedEvent
from benchyard.agent.protocol.orders import ScriptOrArgv
from benchyard.agent.protocol.worker_messages import WorkerOrder
from benchyard.agent.rules import ranks, unread_scripts
from benchyard.agent.rules.placeholders import fill_command, tree_copies
from benchyard.agent.rules.quoting import fill, quote
from benchyard.model.plan import digest
from benchyard.runtime.shell_only import limits
from benchyard.runtime.shell_only.snippets import ATTEMPT_FUNCTIONS, COMMON_FUNCTIONS, exports, marking, removal

_LEAST_STEP_LIMIT_S = 600.0  # for untimed steps, however short the command's own `timeout` is
_NO_LIMIT = "''"
_COPIES = '"$copies"'
# The environment goes back through the pipe, since it may hold secrets.
_REPORT_ENVIRONMENT = """export -p | while IFS= read -r line; do printf 'env %s\\n' "$line"; done >"$0" """


class AttemptScript:
    """Writes the script of one attempt. `lease_folder` is on the host."""

    def __init__(self, order: WorkerOrder, lease_folder: str) -> None:
        self._order = order
        self._lease_folder = lease_folder
        self._names = order["names"]
        self.folder = str(self._names["run.dir"])
        self._host_rank = order.get("rank", 0)
        self._is_multi_node = len(self._names["run.hosts"]) > 1
        self._ranks = ranks.here(order)
        self._logs = folders.logs_of(self._host_rank, tuple(rank.number for rank in self._ranks))
        self._output_logs = [name for name in self._logs if name.startswith("std")]
        self._step_limit = _NO_LIMIT
        if timeout_s := order.get("timeout"):
            self._step_limit = f"{max(timeout_s, _LEAST_STEP_LIMIT_S):.0f}"
        self.refusal: str | None = None  # why the order cannot be carried out
        self.unread_scripts: list[str] = []  # the names of the files whose start it copies for the controller
        self._command: ScriptOrArgv = ""
        self._shared_env: dict[str, str] = {}
        self._own_env: dict[str, str] = {}
        self._step_lines = ["begin refused; note_fault"]
        self._teardown_lines: list[str] = []
        try:
            self._fill_in()
        except ValueError as error:
            self.refusal = str(error)

    def _fill_in(self) -> None:
        """Write all that has placeholders. Raises ValueError if one cannot be filled in."""
        order = self._order
        self._command = fill_command(order["run"], self._names)
        self.refusal = limits.refusal(order)
        if self.refusal:
            return
        if "prepare" in order:
            self._shared_env = self._filled(order["prepare"]["env"])
        self._own_env = {**ranks.rendezvous(order), **self._filled(order.get("env", {})), **order["devices"]}
        steps = self._steps()
        if "teardown" in order:
            self._teardown_lines = self._teardown(order["teardown"])
        self._step_lines = steps  # last, so that after an error none of it runs

    def _filled(self, variables: Mapping[str, str]) -> dict[str, str]:
        return {name: fill(text, self._names) for name, text in variables.items()}

    def known_outcome(self) -> EndedEvent:
        """The fields of its `ended` event that are known before it runs."""
        order = self._order
        known: EndedEvent = {"is": "ended", "id": order["id"], "n": order["n"]}
        if self._command:
            known["command"] = self._command
        known["large"] = order.get("keep", False)
        if "image" in order:
            known["image"] = order["image"]
        if self._is_multi_node:
            known["logs"] = list(self._logs)
        if not self.refusal:
            known["env"] = {**self._own_env, **self._shared_env}
            known["faults"] = limits.omissions(order)
        return known

    def host_setup_name(self) -> str | None:
        """Names its `host_setup`, which is run once for all orders that have the same."""
        if self.refusal or "prepare" not in self._order or "host_setup" not in self._order["prepare"]:
            return None
        command = fill_command(self._order["prepare"]["host_setup"], self._names)
        named = {name: value for name, value in self._shared_env.items() if name in str(command)}
        return f"setup-{digest(repr((command, named)).encode())[:16]}"

    def text(self, key: str) -> str:
        """`key` stands for the attempt in the lease's log."""
        setup_log = self._log("setup.log", self._host_rank)
        lines = [
            f"lease={quote(self._lease_folder)} key={key} dir={quote(self.folder)} setup_log={setup_log}",
            COMMON_FUNCTIONS,
            ATTEMPT_FUNCTIONS,
            *self._name_copies(),
            "attempt() {",
            *self._step_lines,
            "}",
            "begin folder",
            f'if ( {self._make_folder()} ) 2>"$job/said"; then attempt; else note_fault "$job/said"; fi',
        ]
        if self._is_multi_node:
            lines += [self._mark_folder(), "barrier ran finish"]
        return "\n".join([*lines, *self._teardown_lines, *self._tidy_up(), "conclude\n"])

    # The attempt's folder.

    def _log(self, name: str, number: int) -> str:
        return quote(f"{self.folder}/{folders.log_name(name, number)}")

    def _mark_folder(self) -> str:
        return marking(self.folder, self._host_rank, self._order["n"]) if self._is_multi_node else ":"

    def _make_folder(self) -> str:
        """As the agent does it: a checkpoint's logs move aside, and any other old folder does as a whole."""
        if self._order.get("checkpoint"):
            aside = f'"$dir"/{quote(self._order["earlier_logs"])}'
            clear = (
                f"[ ! -h {aside} ] || rm {aside}; for log in {' '.join(self._logs)}; do "
                f'[ ! -e "$dir/$log" ] || {{ mkdir -p {aside} && mv "$dir/$log" {aside}; }}; done'
            )
        elif self._is_multi_node:
            clear = ":"  # another of its hosts may have just made it
        else:
            clear = '[ ! -e "$dir" ] || mv "$dir" "$dir.old-$$"'
        empty_logs = [f'true >"$dir/{name}"' for name in self._output_logs]
        return " && ".join([clear, 'mkdir -p "$dir"', *empty_logs, self._mark_folder()])

    def _tidy_up(self) -> list[str]:
        """End what its steps have left running, and remove what is empty or not wanted."""
        order = self._order
        lines = []
        has_other_steps = "setup" in order or "teardown" in order or "prepare" in order
        if order.get("timeout") or self._is_multi_node or has_other_steps:
            lines.append('end_tree "$own/" "$alarm"')
        if order.get("keep"):
            lines += self._seal_output()
        if "trees" in order:
            lines.append(removal('"$own_copies"'))
            lines.append(f'ls -d "$copies"/host-* >/dev/null 2>&1 || {{ {removal(_COPIES)}; }}')
        if order.get("discard") and not self._is_multi_node:
            lines.append(removal(quote(self.folder)))
        logs = " ".join(name for name in self._logs if name != "stdout" or not order.get("needed"))
        lines.append(f'set --; for log in {logs}; do [ -s "$dir/$log" ] || set -- "$@" "$dir/$log"; done; rm -f "$@"')
        if not order.get("keep") and not self._is_multi_node:
            lines.append('[ "$fault" ] || rmdir "$dir" 2>/dev/null')
        return lines

    def _seal_output(self) -> list[str]:
        """Copy linked metric files as `links` does, and look for the sign of a cut that `full_disk` describes."""
        lines = []
        files = [quote(f"{self.folder}/{name}") for name in self._output_logs]
        for name in self._order.get("metric_files", ()):
            file = quote(f"{self.folder}/{name}")
            copy = quote(f"{self.folder}/{links.copy_name(name)}")
            is_linked = " || ".join(f"[ -h {quote(f'{self.folder}/{part}')} ]" for part in links.way_to(name))
            lines.append(f"if {{ {is_linked}; }} && cat {file} >{copy}.$$; then mv -f {copy}.$$ {copy}")
            lines.append(f"elif [ -e {copy} ] || [ -e {copy}.$$ ]; then rm -f {copy} {copy}.$$; fi")
            files.append(file)
        lines.append(f"block={full_disk.BLOCK_BYTES} small_kb={full_disk.SMALL_BYTES // 1024}")
        note = self._log(folders.INCOMPLETE, self._host_rank)
        lines.append(f"note_cut {note} {quote(full_disk.REASON)} {' '.join(files)}")
        return lines

    # Its steps. Each returns from `attempt` if it fails.

    def _steps(self) -> list[str]:
        order = self._order
        workdir = _path(order["base"], fill(order.get("workdir", ""), self._names))
        lines = ["find_shell", *self._preparation(), *self._templates(), *self._copy_trees()]
        lines.append(_require_folder("workdir", workdir, shown=workdir))
        lines.append(f"enter() {{ cd {workdir} && {exports({**self._own_env, 'BENCHYARD_RUN_DIR': self.folder})}; }}")
        lines.append("prepared=1")
        if "setup" in order:
            lines.append(self._untimed_step("setup", order["setup"]))
        if self._is_multi_node:
            lines.append("barrier ready go")
        lines.append('begin run; [ -z "$cancelled" ] || { halt=cancelled; note_fault; return; }')
        if self._ranks and not order.get("rehearse"):
            lines += self._measured_step()
        if "unread_scripts" in order:
            lines += self._copy_heads(order["unread_scripts"]["routes"])
        return lines

    def _copy_heads(self, routes: list[list[str]]) -> list[str]:
        """The patterns of directives are Python's, so the controller searches these copies once the attempt ends."""
        lines = []
        for position, route in enumerate(routes):
            self.unread_scripts.append(fill(route[-1], self._names))
            *way, file = map(self._path_word, route)
            steps = ['eval "$activated"; enter', *[f"cd {folder}" for folder in way], f"file={file}", '[ -f "$file" ]']
            steps.append('! head -c 4 <"$file" | grep -q ELF')
            steps.append(f'head -c {unread_scripts.HEAD_BYTES} <"$file"')
            copy = f'( {" && ".join(steps)} ) >"$job.head{position}" 2>/dev/null'
            lines.append(f"{copy} && log_event head $key {position}")
        return lines

    def _path_word(self, word: str) -> str:
        """A shell word in which only `~` and variables are expanded."""
        if word == "~" or word.startswith("~/"):
            word = "${HOME}" + word[1:]
        pieces = []
        position = 0
        for variable in re.finditer(unread_scripts.VARIABLE, word):
            pieces += [
                quote(fill(word[position : variable.start()], self._names)),
                f'"${{{variable[1] or variable[2]}}}"',
            ]
            position = variable.end()
        return "".join([*pieces, quote(fill(word[position:], self._names))])

    def _teardown(self, command: ScriptOrArgv) -> list[str]:
        return [
            "tear_down() {",
            'mkdir -p "$dir"; [ -z "$cancelled" ] || { begin teardown; set_alarm 60; }',
            self._untimed_step("teardown", command),
            "}",
            '[ -z "$prepared" ] || tear_down',
        ]

    def _argv(self, command: ScriptOrArgv) -> str:
        if isinstance(command, list):
            return " ".join(map(quote, command))
        shell = self._order.get("shell")
        if not shell:
            return f"$shell -c {quote(command)} benchyard"
        if shell[-1] == "-c":
            shell = shell[:-1]
        return f"{self._argv(shell)} -c {quote(command)} benchyard"

    def _untimed_step(self, name: str, command: ScriptOrArgv) -> str:
        log = self._log(f"{name}.log", self._host_rank)
        start = f"start 0 {log} {log} enter {self._argv(fill_command(command, self._names))}"
        return f"begin {name}; {start}; await {self._step_limit} || note_fault {log} || return"

    def _measured_step(self) -> list[str]:
        lines = ["clock; started=$now"]
        for rank in self._ranks:
            logs = f"{self._log('stdout', rank.number)} {self._log('stderr', rank.number)}"
            entry = quote(f"enter && {exports(rank.variables)}")
            lines.append(f"start {rank.number} {logs} {entry} {self._argv(self._command)}")
        timeout_s = self._order.get("timeout")
        limit = f"{timeout_s:.3f}" if timeout_s else _NO_LIMIT
        # The logs of the rank that failed end in its number, unless that is 0.
        lines.append(f'await {limit} || {{ n=.$rank; n=${{n%.0}}; note_fault "$dir/stdout$n" "$dir/stderr$n"; }}')
        lines.append("end_run")
        return lines

    def _templates(self) -> list[str]:
        lines = []
        for name, text in self._order.get("templates", {}).items():
            path = os.path.join(self.folder, name)
            partial = quote(f"{path}.{os.urandom(4).hex()}")  # another host may write the same file
            write = f"mkdir -p {quote(os.path.dirname(path))} && printf %s {quote(fill(text, self._names))} >{partial}"
            lines.append(f'begin templates; ( {write} && mv {partial} {quote(path)} ) 2>"$job/said" ||')
            lines.append('  note_fault "$job/said" || return')
        return lines

    def _name_copies(self) -> list[str]:
        if "trees" not in self._order:
            return []
        top = os.path.dirname(tree_copies(self._order)[0].path)
        return [f"copies={quote(top)}; own_copies=$copies/host-{self._host_rank}"]

    def _copy_trees(self) -> list[str]:
        """As `agent.exec.tree_copies` does it."""
        if "trees" not in self._order:
            return []
        lines = ["begin trees"]
        if not self._is_multi_node:
            lines.append(removal(_COPIES))
        for copy in tree_copies(self._order):
            partial = f'"$own_copies"/{quote(os.path.basename(copy.path))}'
            make = f'mkdir -p "$own_copies" && cp -RP {quote(copy.tree)} {partial}'
            same_times = f'{{ find {partial} -type f -exec touch -r "$own_copies" {{}} + 2>/dev/null || :; }}'
            put_in_place = f'{{ mv {partial} "$copies" || [ -d {quote(copy.path)} ]; }}'
            lines.append(f'( {make} && {same_times} && {put_in_place} ) 2>"$job/said" ||')
            lines.append('  note_fault "$job/said" || return')
        return lines

    def _preparation(self) -> list[str]:
        """Leaves in `activated` the shell code that gives each later command its environment."""
        lines = [f"activated={quote(exports(self._shared_env))}"]
        if "prepare" not in self._order:
            return lines
        prepare = self._order["prepare"]
        # For `start`: these steps work in the campaign's folder, and `$place` stands in for a run's own.
        entry = quote(f"cd {quote(self._order['base'])} && export BENCHYARD_RUN_DIR=") + '\\"\\$place\\"'
        if "host_setup" in prepare:
            lines += self._host_setup(fill_command(prepare["host_setup"], self._names), entry)
        if "activate" in prepare:
            lines += self._activate(fill(prepare["activate"], self._names), entry)
        if "venv" in prepare:
            venv = _path(self._order["base"], fill(prepare["venv"], self._names))
            enter = f'\nunset PYTHONHOME; VIRTUAL_ENV={venv}; export VIRTUAL_ENV PATH="$VIRTUAL_ENV/bin:$PATH"'
            lines.append(_require_folder("venv", f"{venv}/bin", shown=venv))
            lines.append(f"activated=$activated{quote(enter)}")
        return lines

    def _host_setup(self, command: ScriptOrArgv, entry: str) -> list[str]:
        """The lines that run `host_setup`. With a mark of its own, what it starts outlives the attempt."""
        name = self.host_setup_name()
        return [
            f"begin host_setup; place=$lease/{name}; log=$place/setup.log",
            'if [ -s "$place.end" ]; then read -r status halt <"$place.end"; else',
            f'  mark=BENCHYARD_STEP=${{lease##*/}}.{name}; mkdir -p "$place"; true >"$log"',
            f'  start 0 "$log" "$log" {entry} {self._argv(command)}; await {self._step_limit}',
            '  [ "$halt" = cancelled ] || { echo $status $halt >"$place.end"; log_event prepared $key; }',
            'fi; [ -z "$halt" ] || unprepared "$log" || return; find_shell',
        ]

    def _activate(self, script: str, entry: str) -> list[str]:
        script += f'\n"$BENCHYARD_SH" -c {quote(_REPORT_ENVIRONMENT)} "$BENCHYARD_PIPE"'
        entry += quote(' "BENCHYARD_SH=$sh" "BENCHYARD_PIPE=$job/pipe"')
        return [
            f'begin activate; place=$job log=$job/setup.log; start 0 "$log" "$log" {entry} {self._argv(script)}',
            f'activated=; await {self._step_limit} || unprepared "$log" || return',
            '[ "$activated" ] || { halt=early; unprepared "$log"; return; }',
        ]


def _require_folder(step: str, folder: str, shown: str) -> str:
    """A step that fails unless the folder exists. Its message gets the path that is `shown`."""
    return f'begin {step}; [ -d {folder} ] || {{ printf %s {shown} >"$job/said"; note_fault "$job/said"; }} || return'


def _path(base: str, path: str) -> str:
    """A shell word for a path that may begin with ~, or be relative to `base`."""
    if path == "~" or path.startswith("~/"):
        return f'"$HOME"{quote(path[1:])}'
    return quote(os.path.normpath(os.path.join(base, path)))
