"""The names of attempts' folders and of definitions in a results folder. Pure."""

import re
from collections.abc import Mapping
from pathlib import Path

import msgspec

from benchyard.model.plan import Plan, Point, digest
from benchyard.text.values import spell

_UNSAFE = re.compile(r"[^A-Za-z0-9.+-]+")
# These keep a folder's name well within the 255 bytes that file systems allow.
_LONGEST_VALUE = 30
_LONGEST_LABEL = 100


def attempt_dir(plan: Plan, point: Point, repeat: int, run_id: str, n: int) -> str:
    """An attempt's folder. The parameters make it readable, but only the id and the number make it unique."""
    label = ""
    for name, value in plan.params(point).items():
        text = _UNSAFE.sub("-", spell(value))
        label += f"{name}-{text[:_LONGEST_VALUE]}_"
    task = plan.tasks[point.task].name.replace(" ", "_")
    return f"runs/{task}/{label[:_LONGEST_LABEL]}r{repeat}_{run_id}.{n}"


def definition_files(plan: Plan, sources: Mapping[Path, bytes]) -> dict[str, bytes]:
    """What is kept of a definition: the plan, and the files that it was made from."""
    files = {"plan.json": msgspec.json.encode(plan)}
    for path, content in sources.items():
        name = path.name
        if name in files:
            name = f"{len(files)}-{name}"
        files[name] = content
    return files


def definition_name(files: Mapping[str, bytes]) -> str:
    """The digest of the files with a NUL between them. They are not joined, as a plan may be large."""
    parts = [part for content in files.values() for part in (b"\0", content)]
    return digest(*parts[1:])
