"""Stands in for `python`, with what macOS lacks hidden. WITHOUT_LINUX names a program that starts this file."""

import builtins
import ctypes
import fcntl
import functools
import io
import os
import resource
import runpy
import select
import selectors
import signal
import socket
import sys
import time

LACKING = {
    os: "sched_getaffinity sched_setaffinity sched_setscheduler pidfd_open fdatasync pipe2 memfd_create eventfd splice "
    "copy_file_range posix_fadvise posix_fallocate getrandom getxattr listxattr setxattr getresuid waitid unshare "
    "O_PATH O_TMPFILE O_DIRECT O_NOATIME P_PIDFD",
    signal: "pidfd_send_signal sigtimedwait sigwaitinfo SIGRTMIN SIGPWR",
    select: "epoll",
    selectors: "EpollSelector",
    socket: "SO_PEERCRED SOCK_CLOEXEC SOCK_NONBLOCK",
    fcntl: "F_OFD_SETLK F_OFD_SETLKW F_SETPIPE_SZ F_GETPIPE_SZ",
    resource: "prlimit RUSAGE_THREAD",
    time: "CLOCK_BOOTTIME",
}
LONGEST_SOCKET_PATH = 103


def blind(function):
    @functools.wraps(function)
    def call(*arguments, **options):
        path = os.fsdecode(arguments[0]) if arguments and isinstance(arguments[0], str | bytes | os.PathLike) else ""
        return function(*((f"/no{path}", *arguments[1:]) if is_hidden(path) else arguments), **options)

    return call


def is_hidden(path):
    return f"{path}/".startswith(("/proc/", "/sys/", "/dev/shm/"))


def audit(event, arguments):
    if event == "ctypes.dlsym" and arguments[1] in ("prctl", "syscall"):
        raise AttributeError(arguments[1])
    address = arguments[1] if event in ("socket.bind", "socket.connect") else None
    if isinstance(address, str) and (address.startswith("\0") or len(address) > LONGEST_SOCKET_PATH):
        raise OSError("no such address on macOS")


for module, names in LACKING.items():
    for name in vars(module).keys() & names.split():
        delattr(module, name)
selectors.DefaultSelector = selectors.PollSelector
for name in ("open", "stat", "lstat", "listdir", "scandir", "readlink", "access"):
    setattr(os, name, blind(getattr(os, name)))
builtins.open = io.open = blind(open)
sys.addaudithook(audit)
assert not os.path.exists("/proc/self") and not hasattr(ctypes.CDLL(None), "prctl")

sys.executable = os.environ["WITHOUT_LINUX"]
words = sys.argv[1:]
while words[0] in ("-I", "-S", "-X", "utf8"):
    del words[0]
if words[0] == "-c":
    sys.argv = ["-c", *words[2:]]
    exec(words[1], {"__name__": "__main__"})
elif words[0] == "-m":
    sys.argv = words[1:]
    runpy.run_module(words[1], run_name="__main__")
else:
    sys.argv = words
    runpy.run_path(words[0], run_name="__main__")
