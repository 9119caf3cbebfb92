"""The first part of the agent's program: it imports the other modules from the second. See `protocol.program`."""

from __future__ import annotations

import marshal
import sys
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
    """Imports the package's modules, each of which is known by its path in the package.

    The controller sends their text, their bytecode, or both. With both, `magic_number` says who can read the bytecode.
    """

    def __init__(self, modules: bytes) -> None:
        self._texts: dict[str, bytes]
        self._bytecodes: dict[str, bytes]
        self._texts, self._bytecodes, magic_number = marshal.loads(modules)
        if self._texts and self._bytecodes:
            from importlib.util import MAGIC_NUMBER

            if magic_number != MAGIC_NUMBER:
                self._bytecodes = {}
        self._paths = self._bytecodes or self._texts

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] != PACKAGE:
            return None
        path_in_package = self._path_of(name)
        if path_in_package not in self._paths:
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
        return as_package if as_package in self._paths else "/".join(parts) + ".py"

    def _code_of(self, path: str) -> CodeType:
        if not self._bytecodes:
            return compile(self._texts[path], f"benchyard/agent/{path}", "exec")
        code: CodeType = marshal.loads(self._bytecodes[path])
        return code


def _read_modules(shipped: bytes | None) -> bytes:
    if shipped:
        return shipped.partition(b"\0")[2]
    with open(f"{sys.argv[0]}.modules", "rb") as file:
        return file.read()


def boot(shipped: bytes | None) -> None:
    """Be the relay when read from a connection, which gives the whole program as `shipped`.

    As a file, the arguments are a path and perhaps a role. The worker has words of its own in the role's place.
    """
    sys.meta_path.insert(0, _Importer(_read_modules(shipped)))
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


if __name__ == "__main__":
    boot(globals().get("SHIPPED"))
