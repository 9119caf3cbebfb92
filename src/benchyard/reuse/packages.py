"""Where a Python interpreter finds the packages that the user's scripts import."""

import re
import subprocess
import sys
from collections.abc import Collection
from pathlib import Path

PYTHON = re.compile(r"(python|pypy)[\d.]*")
_TIMEOUT_S = 20
_IMPORT = re.compile(r"(?:^|;)\s*(?:from\s+(\w+)[\w.]*\s+import\b|import\s+([\w., ]+))", re.MULTILINE)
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


def is_installed_copy(path: str) -> bool:
    """False for a package that is used from its source folder, as after `pip install -e`."""
    return "/site-packages/" in path or "/dist-packages/" in path
