"""Questions to a scheduler whose answers are checked before they are used."""

from collections.abc import Awaitable
from typing import Any, TypeVar

import msgspec

from benchyard.errors import SiteError, shorten
from benchyard.providers import abilities
from benchyard.providers.base import Job, Scheduler, SchedulerUnreachableError
from benchyard.providers.front_end import FrontEnd

T = TypeVar("T")

_MISREAD = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError, msgspec.MsgspecError)


async def checked(question: Awaitable[T], answer_type: Any) -> T:
    """A scheduler's answer, once its type is checked.

    It raises SchedulerUnreachableError for a reply that the parser cannot read, or that gives values of the wrong type.
    """
    try:
        answer = await question
        msgspec.json.decode(msgspec.json.encode(answer), type=answer_type)
    except _MISREAD as error:
        raise SchedulerUnreachableError(f"its reply cannot be read: {shorten(repr(error), 200)}") from error
    return answer


async def named_job(scheduler: Scheduler, front: FrontEnd) -> Job:
    """The site's own `job`. Raises SiteError if it is unknown or over."""
    site = scheduler.site
    job_id = abilities.named_job_id(scheduler, front)
    if not job_id:
        advice = f"Start it inside one, or write {site.name}@JOB with a job's number."
        raise SiteError(f"{site.name}: there is no current job, as benchyard is not running in one. {advice}")
    found = await checked(scheduler.poll(front, None, [job_id]), list[Job])
    advice = "Name a job that you hold, or ask for `nodes` instead."
    if not found:
        raise SiteError(f"{site.name}: the scheduler knows no job {job_id}. {advice}")
    if found[0].state == "ended":
        raise SiteError(f"{site.name}: {found[0]}. {advice}")
    return found[0]
