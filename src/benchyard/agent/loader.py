"""The head of the one file that the agent ships as. A call to `boot`, with the other modules, follows it."""

from __future__ import annotations

import marshal
import sys
from binascii import a2b_base64
from importlib._bootstrap_external import MAGIC_NUMBER
from importlib.machinery import ModuleSpec
from types import ModuleType

PACKAGE = "benchyard_agent"
# The module whose `main` plays each role.
_ROLES = {
    "relay": "relay.server",
    "log-agent": "service.log_agent",
    "pipe-agent": "service.pipe_agent",
    "job-runner": "batch.job_runner",
    "worker": "service.worker",
}


class _Importer:
    """A module is its text, its bytecode, or both after the mark of the Python that can read the bytecode."""

    def __init__(self, sources: dict[str, str | bytes | tuple[bytes, bytes, str]]) -> None:
        self._sources = sources

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] != PACKAGE:
            return None
        path_in_package = self._path_of(name)
        if path_in_package not in self._sources:
            return None
        is_package = path_in_package.endswith("__init__.py")
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def _path_of(self, name: str) -> str:
        parts = name.split(".")[1:]
        as_package = "/".join([*parts, "__init__.py"])
        return as_package if as_package in self._sources else "/".join(parts) + ".py"

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = self._path_of(module.__name__)
        source = self._sources[name]
        if isinstance(source, tuple):
            source = source[1] if source[0] == MAGIC_NUMBER else source[2]
        if isinstance(source, str):
            code = compile(source, f"benchyard/agent/{name}", "exec")
        else:
            code = marshal.loads(a2b_base64(source))
        exec(code, module.__dict__)


def boot(sources: dict[str, str | bytes | tuple[bytes, bytes, str]], shipped: bytes | None) -> None:
    """Be the relay when read from a connection, which gives `shipped`; as a file, what the arguments say."""
    sys.meta_path.insert(0, _Importer(sources))
    if shipped:
        role = "relay"
    elif len(sys.argv) < 3:
        role = "log-agent"
    elif sys.argv[2] in _ROLES:
        role = sys.argv[2]
    else:
        role = "worker"
    module = __import__(f"{PACKAGE}.{_ROLES[role]}", fromlist=["main"])
    module.main(shipped or sys.argv[1])
