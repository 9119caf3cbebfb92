"""The head of the one file that the agent ships as. A call to `boot`, with the other modules, follows it."""

from __future__ import annotations

import marshal
import sys
from binascii import a2b_base64
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType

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
    """Imports the package's modules from `sources`, where each is under its path in the package.

    A module is its text; or its bytecode; or the magic number of a Python, the bytecode for that one, and the text.
    """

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

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        exec(self._code_of(self._path_of(module.__name__)), module.__dict__)

    def _path_of(self, name: str) -> str:
        parts = name.split(".")[1:]
        as_package = "/".join([*parts, "__init__.py"])
        return as_package if as_package in self._sources else "/".join(parts) + ".py"

    def _code_of(self, path: str) -> CodeType:
        source = self._sources[path]
        if isinstance(source, tuple):
            from importlib.util import MAGIC_NUMBER

            magic_number, bytecode, text = source
            source = bytecode if magic_number == MAGIC_NUMBER else text
        if isinstance(source, str):
            return compile(source, f"benchyard/agent/{path}", "exec")
        code: CodeType = marshal.loads(a2b_base64(source))
        return code


def boot(sources: dict[str, str | bytes | tuple[bytes, bytes, str]], shipped: bytes | None) -> None:
    """Be the relay when read from a connection, which gives `shipped`.

    As a file, the arguments are a path and perhaps a role. The worker has further words of its own in its place.
    """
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
