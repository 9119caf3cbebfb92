"""Why monitors gave no readings, in the words that `run` used."""

from collections import defaultdict

from benchyard.analysis.data.failures import masked_message
from benchyard.analysis.data.view import ResultsView
from benchyard.errors import shorten
from benchyard.model import monitors
from benchyard.model.plan import Monitor
from benchyard.model.records import Ended
from benchyard.text.units import counted

_MOST_KINDS = 20
_MOST_HOSTS_NAMED = 4


def lines(view: ResultsView) -> list[str]:
    """A line for each kind of fault, and for each monitor that gave nothing and no reason."""
    runs_by_monitor = defaultdict[Monitor, list[Ended]](list)
    runs_by_kind = defaultdict[str, list[Ended]](list)
    examples: dict[str, str] = {}
    for point in view.points:
        of_point = view.plan.settings_of(point).monitors
        if not of_point:
            continue
        ended = [run for run in view.outcomes(point) if run]
        for monitor in of_point:
            runs_by_monitor[monitor] += [run for run in ended if run.status == "passed"]
        for run in ended:
            for fault in run.faults:
                kind = masked_message(fault)
                runs_by_kind[kind].append(run)
                examples.setdefault(kind, fault)

    found = [_fault_line(examples[kind], runs) for kind, runs in runs_by_kind.items()][:_MOST_KINDS]
    for monitor, runs in runs_by_monitor.items():
        metrics = monitors.units([monitor]).keys()
        if runs and not any(run.faults or metrics & run.metrics.keys() for run in runs):
            found.append(f"The monitor {monitor.name} gave no readings. These results do not record why.")
    return found


def _fault_line(fault: str, runs: list[Ended]) -> str:
    hosts = list(dict.fromkeys(host for run in runs for host in run.hosts))
    place = ", ".join(hosts) if 0 < len(hosts) <= _MOST_HOSTS_NAMED else counted(len(hosts), "host")
    return f"In {counted(len(runs), 'run')} on {place}, {shorten(fault, 1000)}"
