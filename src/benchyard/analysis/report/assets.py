"""What a page carries inside it besides its text: its data, its style and its scripts."""

import base64
import contextlib
import gzip
import hashlib
import os
import re
from importlib import resources
from pathlib import Path
from typing import Any

import msgspec

_STYLES = ("page.css", "print.css")
_FIRST_SCRIPT = "main.js"
_IMPORT = re.compile(r'^import \{[^}]*\} from "\./([\w.]+)";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export ", re.MULTILINE)


def embedded(data: dict[str, Any]) -> dict[str, Any]:
    """The values that the template needs. The data is compressed, which also hides its text from the HTML parser."""
    own = resources.files(__package__)
    scripts = [chart_library(), "".join(_joined_scripts(_FIRST_SCRIPT, set()))]
    digests = [base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts]
    return {
        "data": base64.b64encode(gzip.compress(msgspec.json.encode(data), 6, mtime=0)).decode(),
        "style": "".join((own / name).read_text("utf-8") for name in _STYLES),
        "scripts": scripts,
        "digests": digests,
    }


def _joined_scripts(name: str, seen: set[str]) -> list[str]:
    """A module of `script/`, after those that it imports.

    A page that is one file cannot import, so they become one module. Their top-level names must therefore differ.
    """
    if name in seen:
        return []
    seen.add(name)
    source = (resources.files(__package__) / "script" / name).read_text("utf-8")
    earlier = [text for imported in _IMPORT.findall(source) for text in _joined_scripts(imported, seen)]
    return [*earlier, _EXPORT.sub("", _IMPORT.sub("", source))]


def chart_library() -> str:
    """Vega as one script. Bundling it takes longer than all the rest of a report, so it is kept in the user's cache.

    The file begins with a digest of the script. One that is damaged, or cannot be written, only costs that time again.
    """
    import vl_convert

    version = vl_convert.__version__  # type: ignore[attr-defined]
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    path = Path(cache, "benchyard", f"chart-library-{version}")
    with contextlib.suppress(OSError):
        digest, _, stored = path.read_bytes().partition(b"\n")
        if digest == _digest(stored):
            return stored.decode()
    script = vl_convert.javascript_bundle()  # type: ignore[call-arg]
    if path.is_absolute():  # it is not where the user has no home
        with contextlib.suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(_digest(script.encode()) + b"\n" + script.encode())
    return script


def _digest(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest().encode()
