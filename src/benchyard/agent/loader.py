"""The head of the one file that the agent ships as. A call to `boot`, with the other modules, follows it."""

from __future__ import annotations

import marshal
import sys
from binascii import a2b_base64
from importlib._bootstrap_external import MAGIC_NUMBER
from importlib.machinery import ModuleSpec
from types import ModuleType

PACKAGE = "benchyard_agent"
_ROLES = ("foreman", "hand")


class _Importer:
    """A module is its text, its bytecode, or both after the mark of the Python that can read the bytecode."""

    def __init__(self, sources: dict[str, str | bytes | tuple[bytes, bytes, str]]) -> None:
        self._sources = sources

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] != PACKAGE:
            return None
        return ModuleSpec(name, self, is_package=name == PACKAGE)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__.partition(".")[2] or "__init__"
        source = self._sources[name]
        if isinstance(source, tuple):
            source = source[1] if source[0] == MAGIC_NUMBER else source[2]
        if isinstance(source, str):
            code = compile(source, f"benchyard/agent/{name}.py", "exec")
        else:
            code = marshal.loads(a2b_base64(source))
        exec(code, module.__dict__)


def boot(sources: dict[str, str | bytes | tuple[bytes, bytes, str]], shipped: bytes | None) -> None:
    """Be the relay when read from a connection, which gives `shipped`; as a file, what the arguments say."""
    sys.meta_path.insert(0, _Importer(sources))
    role = "relay" if shipped else "host" if not sys.argv[2:] else sys.argv[2] if sys.argv[2] in _ROLES else "worker"
    getattr(__import__(f"{PACKAGE}.{role}"), role).main(shipped or sys.argv[1])
