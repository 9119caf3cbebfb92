"""What a command has to show."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Printout:
    """Data for stdout or a file, messages for stderr, and whether the command's own check has failed."""

    data: str | bytes
    messages: list[str] = field(default_factory=list)
    has_failed: bool = False
