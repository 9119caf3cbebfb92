"""The monitor `power`: choosing among its sources, which are RAPL, IPMI, and Grid'5000's Kwollect."""

from __future__ import annotations

from typing import TYPE_CHECKING

from . import ipmi, kwollect, rapl
from .recording import SeriesKey
from .sampler import MonitorContext, Sampler, UnavailableError

if TYPE_CHECKING:
    from ..protocol.orders import MonitorSettings

# Each makes a sampler that writes the host's power to the given columns, or raises UnavailableError.
_SOURCES = {"rapl": rapl.sampler, "ipmi": ipmi.sampler, "kwollect": kwollect.sampler}


def samplers(settings: MonitorSettings, context: MonitorContext) -> list[Sampler]:
    """One for each of the sources that were asked for; or else for the first that the host has."""
    asked = settings.get("sources")
    found: list[Sampler] = []
    problems = []
    for source in asked or _default_sources(settings):
        columns = [SeriesKey(f"{source}_power_w", None, "W")]
        if not asked or source == asked[0]:
            columns.append(SeriesKey("power_w", None, "W"))
        try:
            found.append(_SOURCES[source](settings, context, columns))
        except UnavailableError as error:
            problems.append(str(error))
        if found and not asked:
            return found
    if problems:
        context.recording.fault("power", "; ".join(problems))
    return found


def _default_sources(settings: MonitorSettings) -> list[str]:
    sources = []
    if "api" not in settings and "metric" not in settings:
        sources += ["rapl", "ipmi"]
    if kwollect.api_of(settings):
        sources.append("kwollect")
    return sources
