"""The old name, only until the code that is being rewritten has switched."""

from benchyard.providers.health import HostCheck, check_engines, connect, examine, unusable

__all__ = ["HostCheck", "check_engines", "connect", "examine", "unusable"]
