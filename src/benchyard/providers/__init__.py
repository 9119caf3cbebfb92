"""The plug-ins that serve sites. `registry` finds them by name, and nothing outside this folder names one."""

from typing import Any


def of(subject: Any) -> Any:  # TEMPORARY
    from benchyard.providers import registry

    return registry.provider(subject.provider)
