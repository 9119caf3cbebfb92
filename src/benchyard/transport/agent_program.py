"""The agent package as one program, and how a Python is started so that it takes that program from its input."""

import functools
import marshal
from base64 import b64encode
from importlib.machinery import SourceFileLoader
from importlib.util import MAGIC_NUMBER
from pathlib import Path

READY_MARK = b"benchyard-ready"
# Says that it is listening and which bytecode it reads, then runs as many bytes of code as it is told to expect.
# The mark is in two pieces, so that a shell which echoes this text does not print it.
_BOOTSTRAP = (
    "import sys;assert sys.version_info>=(3,8),'benchyard needs Python 3.8 or later';"
    "from importlib.util import MAGIC_NUMBER as m;"
    "print('\\nbenchyard'+'-ready',sys.platform,m.hex(),flush=True);"
    "SHIPPED=sys.stdin.buffer.read(int(sys.stdin.buffer.readline()));exec(SHIPPED)"
)
_AGENT_FOLDER = Path(__file__).parent.parent / "agent"
_LOADER = "loader.py"


def python_arguments() -> list[str]:
    return ["-I", "-S", "-X", "utf8", "-c", _BOOTSTRAP]


def reads_our_bytecode(ready_line: bytes) -> bool:
    """From the line with the mark. Elsewhere than on Linux, a container runs the program on a Python of its own."""
    return ready_line.split()[1:] == [b"linux", MAGIC_NUMBER.hex().encode()]


@functools.cache
def shipped(compiled: bool | None) -> bytes:
    """The program. A host with our own kind of Python gets it `compiled`, and starts sooner.

    With None it has both text and bytecode, for hosts that are not known yet.
    """
    modules: dict[str, str | bytes | tuple[bytes, bytes, str]] = {}
    for path in sorted(_AGENT_FOLDER.rglob("*.py")):
        name = path.relative_to(_AGENT_FOLDER).as_posix()
        if name == _LOADER:
            continue
        if compiled is None:
            modules[name] = (MAGIC_NUMBER, _bytecode(path), path.read_text("utf-8"))
        elif compiled:
            modules[name] = _bytecode(path)
        else:
            modules[name] = path.read_text("utf-8")
    loader = (_AGENT_FOLDER / _LOADER).read_text("utf-8")
    return f"{loader}\nboot({modules!r}, globals().get('SHIPPED'))\n".encode()


def _bytecode(path: Path) -> bytes:
    return b64encode(marshal.dumps(SourceFileLoader(path.stem, str(path)).get_code(path.stem)))
