"""Where a Python interpreter finds the packages that the user's scripts import."""

import contextlib
import re
import subprocess
import sys
from collections.abc import Collection
from pathlib import Path

from benchyard.agent.files.checksums import checksum
from benchyard.model.plan import digest

PYTHON = re.compile(r"(python|pypy)[\d.]*")
_TIMEOUT_S = 20
_IMPORT = re.compile(r"(?:^|;)[ \t]*(?:from\s+(\w+)[\w.]*\s+import\b|import\s+([\w., ]+))", re.MULTILINE)
# Finding a top-level package imports none of it. The current folder is left out, as it is listed anyway.
_QUERY = """
import sys
sys.path[:] = filter(None, sys.path)
import importlib.util
for name in sys.argv[1:]:
    spec = importlib.util.find_spec(name)
    if spec and spec.has_location:
        print(name, spec.origin)
"""


def imported(source: str) -> set[str]:
    """The top-level packages that some Python code imports, apart from the standard library's."""
    names: set[str] = set()
    for package, listed in _IMPORT.findall(source):
        names.add(package)
        names.update(re.findall(r"(?:^|,)\s*(\w+)", listed))
    return {name for name in names if name.isidentifier()} - sys.stdlib_module_names


def locate(python: str, names: Collection[str], folder: Path) -> dict[str, str]:
    """The first file of each package that is installed."""
    try:
        reply = subprocess.run(
            [python, "-B", "-c", _QUERY, *sorted(names)],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_S,
        )
    except (OSError, subprocess.SubprocessError):
        return {}
    lines = [line.partition(" ") for line in reply.stdout.decode(errors="replace").splitlines()]
    return {name: path for name, _, path in lines if name in names}


def version(first_file: Path) -> str:
    """A digest of an installed package's first file, and of the versions of it and of all that it requires."""
    from importlib import metadata

    top = first_file.parent if first_file.stem == "__init__" else first_file
    name = top.name.partition(".")[0]
    installed = {_normal(folder.name.partition("-")[0]): folder for folder in top.parent.glob("*.dist-info")}
    pending = [_normal(name)]
    if pending[0] not in installed:  # as PyYAML provides `yaml`
        pending = [distribution for distribution, folder in installed.items() if _provides(folder, top.name)]
    found: set[str] = set()
    while pending:
        folder = installed.get(pending.pop())
        if folder and folder.name not in found:
            found.add(folder.name)
            required = [text for text in metadata.Distribution.at(folder).requires or () if "extra ==" not in text]
            pending += [_normal(re.split(r"[^\w.-]", text)[0]) for text in required]
    with contextlib.suppress(OSError):
        found.add(checksum(first_file))
    return digest(" ".join(sorted(found)).encode())


def _normal(name: str) -> str:
    """A distribution's name, as its `.dist-info` folder spells it."""
    return re.sub(r"[-_.]+", "_", name).lower()


def _provides(dist_info: Path, top: str) -> bool:
    """Whether a distribution has installed that top-level folder or file."""
    try:
        record = b"\n" + (dist_info / "RECORD").read_bytes()
    except OSError:
        return False
    return f"\n{top}/".encode() in record or f"\n{top},".encode() in record


def is_installed_copy(path: str) -> bool:
    """False for a package that is used from its source folder, as after `pip install -e`."""
    return "/site-packages/" in path or "/dist-packages/" in path
