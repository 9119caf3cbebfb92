"""Power from Kwollect, the service in which Grid'5000 records its wattmeters."""

from __future__ import annotations

import json
import math
import re
import socket
import time
from typing import TYPE_CHECKING, Any, Dict, Optional

from .numerals import number
from .recording import Recording, SeriesKey
from .sampler import MonitorContext, Pause, Sampler, UnavailableError

if TYPE_CHECKING:
    from ..protocol.orders import MonitorSettings

_WATTMETER = "wattmetre_power_watt"
_BMC = "bmc_node_power_watt"
_LAST_SAMPLES_WAIT_S = 15.0  # they appear some seconds late
_LONGEST_QUERY_S = 600  # a longer run is fetched in parts
_REQUEST_TIMEOUT_S = 10

# The watts of each of the node's outlets, at each moment.
_Outlets = Dict[float, Dict[str, Optional[float]]]


def api_of(settings: MonitorSettings) -> str | None:
    """The address that the user gave, or else that of the Grid'5000 site on which this host is."""
    if settings.get("api"):
        return settings["api"]
    match = re.fullmatch(r"[\w-]+\.(\w+)\.grid5000\.fr", socket.gethostname())
    return f"https://api.grid5000.fr/stable/sites/{match[1]}" if match else None


def sampler(settings: MonitorSettings, context: MonitorContext, columns: list[SeriesKey]) -> Sampler:
    api = api_of(settings)
    if not api:
        raise UnavailableError("Kwollect needs an `api`")
    return KwollectSampler(settings, context.recording, columns, api)


class KwollectSampler(Sampler):
    """Fetches the samples once the run is over, since the site records by itself."""

    source = "Kwollect"

    def __init__(self, settings: MonitorSettings, recording: Recording, columns: list[SeriesKey], api: str) -> None:
        super().__init__(settings, recording)
        self._api = api
        self._metric = settings.get("metric") or _WATTMETER
        self._columns = columns
        self.every_s = 5.0 if self._metric.startswith("bmc") else 1.0
        self.due_s = math.inf

    def finish(self, start: float, window_s: float, pause: Pause) -> None:
        end = start + window_s
        outlets = self._fetch(start, end, pause)
        outlet_count = max(map(len, outlets.values()), default=0)
        moments = sorted(moment for moment in outlets if start <= moment <= end)
        for moment in moments:
            watts = _total_watts(list(outlets[moment].values()), outlet_count)
            self.record(dict.fromkeys(self._columns, watts), moment - start)
            if watts is None:
                self.fault("Kwollect has samples with no value")
        longest_gap_s = max(later - earlier for earlier, later in zip([start, *moments], [*moments, end]))
        if not outlets:
            self.fault(f"Kwollect has no {self._metric} for this node. {self._advice()}")
        elif not moments:
            self.fault(f"a run fell between two of Kwollect's samples, which are {self.every_s:g} s apart")
        elif longest_gap_s > 3 * self.every_s:
            self.fault("Kwollect has no samples for a part of a run")

    def _fetch(self, start: float, end: float, pause: Pause) -> _Outlets:
        """Ask until the last samples have appeared. After an error, it returns what it has."""
        outlets: _Outlets = {}
        # From a little earlier, or a short run could not tell a node with no meter from one that is yet to report.
        since = start - self.every_s
        deadline = time.monotonic() + _LAST_SAMPLES_WAIT_S
        try:
            while True:
                for row in self._query(since, min(since + _LONGEST_QUERY_S, end + 2 * self.every_s)):
                    outlet = json.dumps(row.get("labels"), sort_keys=True)
                    outlets.setdefault(_epoch_s(row["timestamp"]), {})[outlet] = number(row["value"])
                if since + _LONGEST_QUERY_S < end:
                    since += _LONGEST_QUERY_S
                    continue
                is_complete = max(outlets, default=0) > end - self.every_s
                if is_complete or time.monotonic() > deadline or not pause(1.0):
                    break
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            self.fault(f"cannot read {self._api}/metrics: {error}")
        return outlets

    def _query(self, start: float, end: float) -> list[Any]:
        import http.client
        import urllib.parse
        import urllib.request

        node = socket.gethostname().partition(".")[0]
        query = {"nodes": node, "metrics": self._metric, "start_time": f"{start:.3f}", "end_time": f"{end:.3f}"}
        url = f"{self._api}/metrics?{urllib.parse.urlencode(query)}"
        try:
            with urllib.request.urlopen(url, timeout=_REQUEST_TIMEOUT_S) as reply:
                return [row for row in json.load(reply) if row["metric_id"] == self._metric]
        except http.client.HTTPException as error:
            raise ValueError(repr(error)) from None

    def _advice(self) -> str:
        """Some clusters record a metric only for jobs that ask for it."""
        if self._metric == _WATTMETER:
            return f"Try `metric: {_BMC}`, and give the site `options: [-t, monitor={_BMC}]`"
        return f"Some clusters record it only on request: give the site `options: [-t, monitor={self._metric}]`"


def _total_watts(outlets_w: list[float | None], outlet_count: int) -> float | None:
    """None unless every outlet has a value. Zero is no reading."""
    known_w = [watts for watts in outlets_w if watts is not None]
    if len(known_w) < outlet_count:
        return None
    return sum(known_w) or None


def _epoch_s(text: str) -> float:
    """From an ISO time with a zone. Python 3.8's `fromisoformat` takes neither Z nor most lengths of fraction."""
    from datetime import datetime

    layout = "%Y-%m-%dT%H:%M:%S.%f%z" if "." in text else "%Y-%m-%dT%H:%M:%S%z"
    try:
        return datetime.strptime(text, layout).timestamp()
    except ValueError:
        raise ValueError(f"{text[:40]} is not a time") from None
