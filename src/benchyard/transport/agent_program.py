"""The agent package as one program, and how a Python is started so that it takes that program from its input."""

import contextlib
import functools
import marshal
import struct
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER, cache_from_source
from pathlib import Path

READY_MARK = b"benchyard-ready"
# Says that it is listening and which bytecode it reads, then reads as many bytes as it is told to expect, and runs
# the loader at their start.
# The mark is in two pieces, so that a shell which echoes this text does not print it.
_BOOTSTRAP = (
    "import sys;assert sys.version_info>=(3,8),'benchyard needs Python 3.8 or later';"
    "from importlib.util import MAGIC_NUMBER as m;"
    "print('\\nbenchyard'+'-ready',sys.platform,m.hex(),flush=True);"
    "SHIPPED=sys.stdin.buffer.read(int(sys.stdin.buffer.readline()));exec(SHIPPED.partition(b'\\0')[0])"
)
_AGENT_FOLDER = Path(__file__).parent.parent / "agent"
_LOADER = "loader.py"
_MARSHAL_VERSION = 4  # which every Python 3.8 or later reads
_PYC_HEADER = struct.Struct("<4sIII")  # the magic number, flags, and the source's time and size. See PEP 552


def python_arguments() -> list[str]:
    return ["-I", "-S", "-X", "utf8", "-c", _BOOTSTRAP]


def reads_our_bytecode(ready_line: bytes) -> bool:
    """From the line with the mark. Elsewhere than on Linux, a container runs the program on a Python of its own."""
    return ready_line.split()[1:] == [b"linux", MAGIC_NUMBER.hex().encode()]


@functools.cache
def shipped(compiled: bool | None) -> bytes:
    """The program; see `agent.protocol.program`. A host with our kind of Python gets it `compiled`, and starts sooner.

    With None it has both text and bytecode, for hosts that are not known yet.
    """
    paths = {path.relative_to(_AGENT_FOLDER).as_posix(): path for path in sorted(_AGENT_FOLDER.rglob("*.py"))}
    loader = paths.pop(_LOADER).read_bytes()
    texts = {}
    bytecodes = {}
    if compiled is not True:
        texts = {name: path.read_bytes() for name, path in paths.items()}
    if compiled is not False:
        bytecodes = {name: _bytecode(path) for name, path in paths.items()}
    magic_number = MAGIC_NUMBER if compiled is None else b""
    parts = [marshal.dumps(part, _MARSHAL_VERSION) for part in (magic_number, bytecodes, texts)]
    return b"".join([loader, b"\0", *parts])


def _bytecode(path: Path) -> bytes:
    """From Python's own cache if that is fresh, since every campaign would wait for it to be loaded and dumped."""
    status = path.stat()
    fresh_header = _PYC_HEADER.pack(MAGIC_NUMBER, 0, int(status.st_mtime) & 0xFFFFFFFF, status.st_size)
    with contextlib.suppress(OSError, NotImplementedError), open(cache_from_source(path), "rb") as file:
        if file.read(_PYC_HEADER.size) == fresh_header:
            return file.read()
    return marshal.dumps(SourceFileLoader(path.stem, str(path)).get_code(path.stem))
