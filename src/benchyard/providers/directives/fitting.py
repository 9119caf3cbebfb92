"""Fits what a script asks for to its task and its site, or refuses it with the script's line."""

import contextlib
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from benchyard.campaign.batch_scripts import BatchScript, ScriptDemands
from benchyard.errors import InputError, Place, shorten
from benchyard.model.site import Site
from benchyard.providers.directives.request import Effect, ScriptRequest
from benchyard.providers.directives.syntax import DirectiveWord, ScriptSyntax
from benchyard.providers.settings import scheduler_site

# With no count of its own, it starts as many ranks as it finds room for.
_MPIRUN_BY_JOB = r"\bmpi(?:run|exec)\b(?!.*\s--?(?:n|np|c)\b)"


def read_script(
    script: BatchScript, syntaxes: Mapping[str, ScriptSyntax], site: Site | None, order: Mapping[str, Any]
) -> ScriptDemands:
    """`syntaxes` are by provider. With no `site`, it is read for a plain site of its own scheduler."""
    own = [part.provider for part in site.parts() if part.provider in syntaxes] if site else []
    every_variable = [name for syntax in syntaxes.values() for name in syntax.folder_variables]
    named = _named(every_variable, script.text)
    has_foreign_line_ends = "\r" in script.text.partition("\n")[0] or "\r\n" in script.text
    if has_foreign_line_ends:
        script = script._replace(text=re.sub(r"\r\n?", "\n", script.text))
    warnings: list[str] = []
    # A script may have directives for several schedulers, of which each reads its own.
    for provider in dict.fromkeys([*own, *syntaxes]):
        syntax = syntaxes[provider]
        lines = syntax.lines(script)
        if lines.late:
            problem = f"{syntax.title} reads no directive after the first command, so this one is ignored"
            warnings.append(f"{lines.late[0].place}: {problem}.")
        if lines.read and has_foreign_line_ends:
            problem = "this script has Windows line ends (CRLF, or CR alone), which a shell cannot run"
            raise InputError(f"{problem}. Save it with LF line ends.", script.start)
        if lines.read:
            fit = _Fit(script, provider, syntax, order)
            resources, env = fit.read(lines.read, site)
            variables = tuple(dict.fromkeys([*syntax.folder_variables[:1], *named]))
            return ScriptDemands(provider, resources, env, variables, tuple(warnings))
    return ScriptDemands(folder_variables=tuple(named), warnings=tuple(warnings))


def check_waits(command: Sequence[str], syntaxes: Iterable[ScriptSyntax], place: Place) -> None:
    """Refuse a command that only queues a job."""
    program = command[0].rpartition("/")[2]
    submitting = [syntax for syntax in syntaxes if syntax.submit_program == program]
    line = " ".join(command[1:])
    if submitting and not any(re.search(rf"(^| )({syntax.waiting_options})( |$)", line) for syntax in submitting):
        raise InputError(
            f"`{program}` only queues a job, so this run would pass at once and measure nothing. Run the script "
            "itself, as in `run: bash job.sh`: benchyard reads its directives, and submits it to the --site. "
            f"To time the submission, write `command {program}`.",
            place,
        )


def _named(variables: Iterable[str], text: str) -> list[str]:
    return [name for name in variables if re.search(rf"\b{name}\b", text)]


class _Fit:
    """One script with directives, for one task."""

    def __init__(self, script: BatchScript, provider: str, syntax: ScriptSyntax, order: Mapping[str, Any]) -> None:
        self._script = script
        self._provider = provider
        self._syntax = syntax
        self._order = order
        self._given = order.get("resources", {})
        body = re.sub(r"(?m)^[ \t]*#.*", "", script.text)
        self._request = ScriptRequest(self._given, body)

    def read(self, lines: Sequence[DirectiveWord], site: Site | None) -> tuple[dict[str, Any], dict[str, str]]:
        """The task's resources, and the variables that the script needs."""
        request = self._request
        self._syntax.fill(request, lines)
        self._check_against_task()
        self._check_against_options()
        parts = site.parts() if site else ()
        for part in parts:
            self._check_options_on(part)
            self._check_spread_on(part)
        env = {name: asked.value for name, asked in request.env.items()}
        sizes = self._syntax.size_variables(request)
        env |= {name: sizes[name] for name in _named(sizes, request.body)}
        if all(part.provider == self._provider for part in parts):
            env |= self._syntax.job_variables(request)
        return self._resources(are_options_used=all(map(self._takes_options, parts))), env

    def _resources(self, are_options_used: bool) -> dict[str, Any]:
        request = self._request
        resources = {key: asked.value for key, asked in request.asked.items() if asked.value is not None}
        resources.update(self._given)
        # Every scheduler gives a task a processor. With whole nodes, or options that we do not know, it may get more.
        is_plain = not resources.get("exclusive") and all(effect is not Effect.UNKNOWN for _, effect in request.options)
        if is_plain and "ranks" in request.asked and request.ranks_per_node > 1:
            resources.setdefault("cpus", request.ranks_per_node)
        if are_options_used and request.options:
            passed = [word for directive, _ in request.options for word in directive.words]
            resources["options"] = [*passed, *self._given.get("options", ())]
        return resources

    def _takes_options(self, part: Site) -> bool:
        return part.provider == self._provider and not part.reserves

    def _check_against_task(self) -> None:
        request = self._request
        for key, asked in request.asked.items():
            if key in self._given and self._given[key] != asked.value:
                asked.directive.refuse(f"does not agree with `{key}` in the task's `resources`. Remove one of them.")
        for name, asked in request.env.items():
            if self._order.get("env", {}).get(name, asked.value) != asked.value:
                asked.directive.refuse(f"does not agree with {name} in the task's `env`. Remove one of them.")
        if self._given.get("nodes") == 0 and (by_nodes := request.asked.get("ranks") or request.asked.get("gpus")):
            by_nodes.directive.refuse("cannot be shared out among `nodes: all`. Give the task a number of nodes.")
        if request.ranks < request.nodes and (asked_for := request.asked.get("ranks") or request.asked.get("nodes")):
            asked_for.directive.refuse(f"gives {request.nodes} nodes only {request.ranks} tasks. Ask for one on each.")

    def _check_against_options(self) -> None:
        """The task's `options` come last, and would silently win."""
        options = self._given.get("options")
        if not options:
            return
        theirs = {}
        with contextlib.suppress(InputError):  # they may be meant for another scheduler
            parsed = self._syntax.parse([DirectiveWord(shlex.join(options), self._script.start)])
            theirs = {directive.name: directive for directive in parsed}
        request = self._request
        used = [*(asked.directive for asked in request.asked.values()), *(option for option, _ in request.options)]
        for directive in used:
            if directive.name in theirs and theirs[directive.name].value != directive.value:
                directive.refuse(f"does not agree with {theirs[directive.name]} in the task's `options`. Remove one.")

    def _check_options_on(self, part: Site) -> None:
        title = self._syntax.title
        for directive, effect in self._request.options:
            if effect is Effect.SIZE and self._takes_options(part) and part.slots != 1:
                directive.refuse(f'sizes the job for one run, but the site "{part.label}" has `slots`. Remove those.')
            if effect is not Effect.UNKNOWN or self._takes_options(part):
                continue
            if part.provider != self._provider:
                directive.refuse(
                    f'is an option of {title} that may change the result, and the site "{part.label}" cannot honour '
                    f"it. Use a site with `provider: {self._provider}`, or remove the directive."
                )
            if not set(directive.words) <= set(scheduler_site(part).settings.options):
                directive.refuse(
                    f'may change the result, and the site "{part.label}" makes all runs in one reservation. '
                    f"Add {directive} to the site's `options`, or remove the directive."
                )

    def _check_spread_on(self, part: Site) -> None:
        """A script starts its own processes, on as many of its job's hosts and CPUs as it can find."""
        request = self._request
        asked = request.asked.get("nodes") if request.nodes > 1 else request.asked.get("ranks")
        asked = asked or request.asked.get("ranks")
        if not asked or request.ranks == 1:
            return
        used = re.search(rf"\b(?:{self._syntax.job_words})\b|{_MPIRUN_BY_JOB}", request.body)
        if self._order.get("launch", "once") != "once":
            if used:
                problem = f"the script's own `{used[0]}` and the task's `launch` would both start the processes"
                asked.directive.refuse(f"cannot be honoured: {problem}. Remove `launch`.")
            return
        advice = f"Use a site with `provider: {self._provider}`"
        if part.provider == self._provider:
            is_job_shared = part.reserves or part.slots != 1
            if self._syntax.can_share_a_job or not is_job_shared:
                return
            advice += " and no `slots`, `nodes` or `job`"
        if used:
            problem = f'on the site "{part.label}", the script\'s `{shorten(used[0])}` would not see this request'
            asked.directive.refuse(f"cannot be honoured: {problem}. {advice}.")
        if request.nodes > 1 and part.provider != self._provider:
            problem = f'on the site "{part.label}", the script would run on one node and not find the others'
            asked.directive.refuse(f"cannot be honoured: {problem}. {advice}, or give the task a `launch`.")
