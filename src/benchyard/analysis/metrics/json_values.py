"""Finding the values at a metric's `json` path, which is a JMESPath expression."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

from benchyard.analysis.reading import json_documents, text_blocks
from benchyard.analysis.reading.text_blocks import Readable
from benchyard.model.plan import Metric


def occurrences(metric: Metric, path: str, files: Sequence[Readable]) -> Iterator[tuple[Any, Any]]:
    """Each value, after its key if the metric is a table. A table's path gives objects with its `by` and `value`."""
    for item in _items(path, files):
        if not metric.by:
            yield None, item
        elif isinstance(item, dict) and item.get(metric.by) is not None:
            value = item.get("value")
            if isinstance(value, list):
                value = [sample for sample in value if sample is not None] or None
            if value is not None:
                yield item[metric.by], value


def _items(path: str, files: Sequence[Readable]) -> Iterator[Any]:
    """What the path gives in each document, without nulls. A list counts as its items."""
    expression = _compiled(path)
    for file in files:
        for document in json_documents.documents(text_blocks.blocks(file)):
            try:
                found = expression.search(document)
            except (ValueError, TypeError, ArithmeticError, RecursionError):
                continue  # a document of another shape
            items = found if isinstance(found, list) else [found]
            yield from (item for item in items if item is not None)


@functools.lru_cache(maxsize=256)
def _compiled(path: str) -> Any:
    import jmespath

    return jmespath.compile(path)
