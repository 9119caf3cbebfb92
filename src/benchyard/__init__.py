"""Run benchmark campaigns, and read their results.

The names here are the public API. Authors of schedulers also have `benchyard.plugin` and `benchyard.testing`.
"""

import importlib
from typing import TYPE_CHECKING, Any

from benchyard.version import VERSION as __version__

if TYPE_CHECKING:
    from benchyard.api.campaign import Campaign, load
    from benchyard.api.harness_files import compare_files
    from benchyard.api.hosts.group import Reply
    from benchyard.api.hosts.reserve import Hosts, reserve
    from benchyard.api.results import Results, open_results
    from benchyard.errors import BenchyardError, InputError, ResultsError, SiteError
    from benchyard.sweeper.sweeper import Sweeper

__all__ = [
    "BenchyardError",
    "Campaign",
    "Hosts",
    "InputError",
    "Reply",
    "Results",
    "ResultsError",
    "SiteError",
    "Sweeper",
    "__version__",
    "compare_files",
    "load",
    "open_results",
    "reserve",
]
_HOMES = {
    **dict.fromkeys(("Campaign", "load"), "api.campaign"),
    **dict.fromkeys(("Hosts", "reserve"), "api.hosts.reserve"),
    "compare_files": "api.harness_files",
    "Reply": "api.hosts.group",
    **dict.fromkeys(("Results", "open_results"), "api.results"),
    "Sweeper": "sweeper.sweeper",
}


def __getattr__(name: str) -> Any:
    """Imported on first use, so that the command line starts at once."""
    if name not in __all__:
        raise AttributeError(f"module 'benchyard' has no attribute {name!r}")
    return getattr(importlib.import_module(f"benchyard.{_HOMES.get(name, 'errors')}"), name)


def __dir__() -> list[str]:
    return __all__
