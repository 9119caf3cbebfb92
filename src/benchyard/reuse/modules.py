"""Whether a task's `modules` still stand for the versions that stored results were measured with."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from benchyard.agent.protocol import requests
from benchyard.agent.protocol.folders import last_words
from benchyard.campaign import modules
from benchyard.campaign.planner import Planner
from benchyard.errors import SiteError, shorten
from benchyard.model.plan import Plan
from benchyard.model.records import Target
from benchyard.model.site import SiteKind
from benchyard.providers import health, registry
from benchyard.reuse.hosts import ANSWER_WITHIN_S, askable_targets, made_on
from benchyard.reuse.stored import Change, StoredRun
from benchyard.transport.loop_thread import LoopThread

log = logging.getLogger("benchyard")


class _Loading(NamedTuple):
    """How a point loads its modules."""

    names: tuple[str, ...]
    shell: tuple[str, ...]
    env: tuple[tuple[str, str], ...]  # of the task's own variables, those that tell the tool where to look


class _Answer(NamedTuple):
    """What a host has loaded today, when it was given one `_Loading`."""

    loaded: str | None  # None if it fails
    failure: str = ""


def changed_modules(planner: Planner, plan: Plan, runs: Sequence[StoredRun]) -> dict[str, list[Change]]:
    """Loads them again on the hosts that these runs were made on, or on their scheduler's front end."""
    targets = {name: askable_targets(site) for name, site in planner.sites.items()}
    loadings: dict[int, _Loading | None] = {}
    questions: defaultdict[Target, defaultdict[_Loading, list[StoredRun]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        if not run.last or modules.LOADED_VARIABLE not in run.last.env:
            continue
        if run.point not in loadings:
            loadings[run.point] = _loading(planner, run.point)
        if loading := loadings[run.point]:
            for target in made_on(run, targets[plan.points[run.point].site]):
                questions[target][loading].append(run)
    found: defaultdict[str, list[Change]] = defaultdict(list)
    if not questions:
        return found

    async def ask_all() -> list[dict[_Loading, _Answer]]:
        folder = str(planner.definition.base)
        return await asyncio.gather(*(_ask(target, asked, folder) for target, asked in questions.items()))

    loop_thread = LoopThread()  # the caller's thread may have an event loop already
    try:
        answers = loop_thread.call(ask_all())
    finally:
        loop_thread.close()
    for (target, asked), of_target in zip(questions.items(), answers, strict=True):
        for loading, answer in of_target.items():
            for run in asked[loading]:
                if change := _change(run, target, answer):
                    found[run.id].append(change)
    return found


def _loading(planner: Planner, point: int) -> _Loading | None:
    order = planner.order(point, "", 1, 1)
    if "modules" not in order:
        return None
    env = order.get("env", {}).items()
    settings = [(name, value) for name, value in env if name.startswith(("MODULE", "LMOD_")) and "\0" not in value]
    return _Loading(tuple(order["modules"]), tuple(order.get("shell", ())), tuple(settings))


def _change(run: StoredRun, target: Target, answer: _Answer) -> Change | None:
    assert run.last
    then = run.last.env[modules.LOADED_VARIABLE]
    identity = (f"modules {target.host}", then, answer.loaded or "")
    if answer.loaded is None:
        return Change(f"the modules on {target.host} ({answer.failure})", False, identity)
    before = set(then.split(":"))
    now = set(answer.loaded.split(":"))
    if before == now:
        return None
    # A scheduler's nodes may have other modules than its front end.
    is_certain = registry.kind_of(target) is not SiteKind.BATCH
    text = f"the modules on {target.host} ({_listed(before - now)} before, {_listed(now - before)} now)"
    return Change(text, is_certain, identity)


def _listed(names: set[str]) -> str:
    return ", ".join(sorted(filter(None, names))) or "none"


async def _ask(target: Target, loadings: Iterable[_Loading], folder: str) -> dict[_Loading, _Answer]:
    answers = {}
    try:
        async with asyncio.timeout(ANSWER_WITHIN_S):
            relay = await health.connect(target)
        try:
            for loading in loadings:
                script = modules.loading_script(loading.names) + f'echo; echo "${modules.LOADED_VARIABLE}"'
                done = await relay.ask(
                    requests.execute,
                    argv=modules.in_shell(script, loading.shell),
                    stdin="",
                    env=dict(loading.env),
                    folder=folder if target.in_place else None,
                    limit_s=ANSWER_WITHIN_S,
                )
                if done["code"] == 0:
                    answers[loading] = _Answer(done["stdout"].removesuffix("\n").rpartition("\n")[2])
                else:
                    failure = last_words(done["stderr"]).removeprefix(modules.FAILURE_PREFIX)
                    answers[loading] = _Answer(None, shorten(failure, 120) or "they did not load in time")
        finally:
            await relay.close()
    except (SiteError, TimeoutError) as error:
        log.info(f"Could not check that the modules on {target.host} are unchanged: {shorten(str(error), 200)}")
    return answers
