"""`init` and `schema`."""

import os

import click

from benchyard.cli.terminal import emit
from benchyard.errors import InputError, unknown

_CORPUS_BYTES = 1_000_000


@click.command()
@click.argument("example", default="compress")
@click.option("-o", "--output", default=".", metavar="DIR", help="Write into this folder. Default: the current one.")
@click.option("--list", "only_list", is_flag=True, help="List the examples.")
def init(example: str, output: str, only_list: bool) -> None:
    """Write a working campaign to start from. EXAMPLE defaults to compress."""
    import shlex
    from pathlib import Path

    package = Path(__file__).parent.parent
    examples = package / "examples" if (package / "examples").is_dir() else package.parent.parent / "examples"
    known = {path.parent.name: path for path in sorted(examples.glob("*/*.yaml")) if path.stem == path.parent.name}
    if only_list:
        for name, path in known.items():
            emit(f"{name:12}{path.read_text('utf-8').splitlines()[0].lstrip('# ')}\n")
        return
    if example not in known:
        raise InputError(unknown("example", example, known))
    folder = Path(output)
    files = {folder / path.name: path.read_bytes() for path in known[example].parent.iterdir() if path.is_file()}
    for path, content in files.items():
        if os.path.lexists(path) and not (path.is_file() and path.read_bytes() == content):
            raise InputError(f"{path} exists already, and differs from the example. Choose another folder with -o.")
    if example == "compress" and not os.path.lexists(folder / "corpus.txt"):
        files[folder / "corpus.txt"] = _corpus()
    folder.mkdir(parents=True, exist_ok=True)
    for path, content in files.items():
        path.write_bytes(content)
    command = shlex.join(["benchyard", "run", str(folder / known[example].name)])
    if any(line.strip().startswith("site: ") for line in known[example].read_text("utf-8").splitlines()):
        command = f"put your own hosts under `sites`, then {command}"
    click.echo(f"Wrote {', '.join(map(str, files))}. Next: {command}", err=True)


def _corpus() -> bytes:
    """A megabyte of real text that every installation has: the source of Python's own library."""
    from pathlib import Path

    text = b""
    for path in sorted(Path(os.__file__).parent.glob("*.py")):
        if len(text) < _CORPUS_BYTES:
            text += path.read_bytes()
    return text


@click.command()
def schema() -> None:
    """Print the JSON Schema of campaign files, for editors."""
    import json

    from benchyard.campaign import keys

    emit(json.dumps(keys.schema(), indent=2) + "\n")
