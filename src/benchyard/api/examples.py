"""The example campaigns that come with benchyard, and the schema of campaign files."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchyard.errors import InputError, unknown

_CORPUS_BYTES = 1_000_000


@dataclass(frozen=True)
class WrittenExample:
    """An example that has been copied to the user's folder."""

    files: list[Path]
    campaign: Path
    has_sites: bool  # it describes other hosts, which the user must replace with their own


def descriptions() -> dict[str, str]:
    """Each example's name, and the comment on its first line."""
    return {name: path.read_text("utf-8").splitlines()[0].lstrip("# ") for name, path in _campaign_files().items()}


def write_example(name: str, folder: Path) -> WrittenExample:
    known = _campaign_files()
    if name not in known:
        raise InputError(unknown("example", name, known))
    campaign = known[name]
    files = {folder / path.name: path.read_bytes() for path in campaign.parent.iterdir() if path.is_file()}
    for path, content in files.items():
        if os.path.lexists(path) and not (path.is_file() and path.read_bytes() == content):
            raise InputError(f"{path} exists already, and differs from the example. Choose another folder with -o.")
    if name in ("compress", "search") and not os.path.lexists(folder / "corpus.txt"):
        files[folder / "corpus.txt"] = _corpus()
    folder.mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        path.write_bytes(content)
    written = list(files)
    if name == "commits" and not os.path.lexists(folder / "app"):
        written.append(_make_repository(folder))
    has_sites = any(line.startswith("sites:") for line in campaign.read_text("utf-8").splitlines())
    return WrittenExample(written, folder / campaign.name, has_sites)


def schema() -> dict[str, Any]:
    from benchyard.campaign import keys, site_keys
    from benchyard.providers import registry

    return keys.schema(site_keys.site_schema(registry))


def _campaign_files() -> dict[str, Path]:
    package = Path(__file__).parent.parent
    examples = package / "examples"
    if not examples.is_dir():
        examples = package.parent.parent / "examples"  # in a checkout
    return {path.parent.name: path for path in sorted(examples.glob("*/*.yaml")) if path.stem == path.parent.name}


def _make_repository(folder: Path) -> Path:
    script = folder / "make_repository.py"
    if not shutil.which("git"):
        raise InputError("this example needs git. Install it, and give the same command again.")
    if subprocess.run([sys.executable, script], check=False).returncode:
        raise InputError(f"{script} has failed. Remove {folder / 'app'} before you try again.")
    return folder / "app"


def _corpus() -> bytes:
    """A megabyte of real text that every installation has: the source of Python's own library."""
    text = b""
    for path in sorted(Path(os.__file__).parent.glob("*.py")):
        if len(text) < _CORPUS_BYTES:
            text += path.read_bytes()
    return text
