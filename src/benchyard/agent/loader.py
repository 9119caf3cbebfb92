"""The first part of the agent's program: it imports the other modules from the second. See `protocol.program`."""

from __future__ import annotations

import gc
import io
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
_ROLES_IN_JOBS = ("job-runner", "pipe-agent")  # these start from the same folder over and over


class _Importer:
    """Imports the package's modules, each of which is known by its path in the package."""

    def __init__(self, modules: io.BufferedIOBase) -> None:
        """The text is read only if there is no bytecode for this Python."""
        magic_number = marshal.load(modules)
        self.bytecodes: dict[str, bytes] = marshal.load(modules)
        if magic_number:
            from importlib.util import MAGIC_NUMBER

            if magic_number != MAGIC_NUMBER:
                self.bytecodes = {}
        self.texts: dict[str, bytes] = {} if self.bytecodes else marshal.load(modules)
        self._paths = self.texts or self.bytecodes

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
        if path not in self.bytecodes:
            self.bytecodes[path] = marshal.dumps(compile(self.texts[path], f"benchyard/agent/{path}", "exec"))
        code: CodeType = marshal.loads(self.bytecodes[path])
        return code


def _import(name: str) -> ModuleType:
    return __import__(f"{PACKAGE}.{name}", fromlist=["__name__"])


def _role_in_arguments() -> str:
    """They are a path and perhaps a role. The worker has words of its own in the role's place."""
    if len(sys.argv) < 3:
        return "log-agent"
    return sys.argv[2] if sys.argv[2] in _ROLES else "worker"


def boot(shipped: bytes | None) -> None:
    """Be the relay when read from a connection, which gives the whole program as `shipped`."""
    gc.disable()  # imports make many objects, and next to no garbage
    modules_file = f"{sys.argv[0]}.modules"
    if shipped:
        role = "relay"
        importer = _Importer(io.BytesIO(shipped.partition(b"\0")[2]))
    else:
        role = _role_in_arguments()
        with open(modules_file, "rb") as file:
            importer = _Importer(file)
    sys.meta_path.insert(0, importer)
    if importer.texts and role in _ROLES_IN_JOBS:
        with _import("bytecode_cache").in_use(modules_file, importer.texts, importer.bytecodes):
            module = _import(_ROLES[role])
    else:
        module = _import(_ROLES[role])
    gc.freeze()  # or a collection in a fork would touch, and so copy, all the memory that it shares with us
    gc.enable()
    module.main(shipped or sys.argv[1])


if __name__ == "__main__":
    boot(globals().get("SHIPPED"))
