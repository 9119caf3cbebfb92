"""A feature's part of the answer, for its own tasks."""

from collections.abc import Collection, Sequence
from typing import NamedTuple


class FeatureAnswer(NamedTuple):
    """A feature's own opening sentences. They come before the general ones."""

    lines: Sequence[str]  # plain text, of whole sentences; `code` may be in backquotes
    replaced_tasks: Collection[str] = ()  # the names of the tasks on which the general sentences say nothing
