"""Our side of shim.c: a few shared bytes that say how Python is to see the clock and files, and count what it saw."""

import ctypes
import mmap
import subprocess
from pathlib import Path

PROMPT, STALL, HIDE_FROM_RELAY, HIDE_FROM_JOBS = range(4)


class Dials(ctypes.Structure):
    """The shared bytes. `delay` applies to paths that contain `part`, and hides what was written after `since_s`."""

    _fields_ = (
        *((name, ctypes.c_int64) for name in ("step_s", "clock_reads", "delay", "since_s", "delayed")),
        ("part", ctypes.c_char * 64),
    )


def make_dials(path):
    path.write_bytes(bytes(ctypes.sizeof(Dials)))
    path.chmod(0o666)
    with path.open("r+b") as file:
        return Dials.from_buffer(mmap.mmap(file.fileno(), 0))


def build_shim(path):
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", path, Path(__file__).with_name("shim.c")], check=True)
