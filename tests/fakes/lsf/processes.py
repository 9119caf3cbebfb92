"""Starting a job, and finding all that it has started."""

import contextlib
import ctypes
import os
import signal

_PRCTL, _SET_CHILD_SUBREAPER = ctypes.CDLL(None).prctl, 36
# LSF runs a command from a shell script of its own, which outlives the signals and passes on the exit code.
_WRAPPER = "trap : HUP INT TERM USR1 USR2\n{}\nexit $?"


def start(command, env, folder, output, errors):
    """The id of the job's supervisor, and a pipe on which it says `exit code, CPU seconds, KB` once nothing is left.

    The supervisor adopts orphans, so that, as with a cgroup, no process gets away by a new session.
    """
    reading, writing = os.pipe()
    if supervisor := os.fork():
        os.close(writing)
        return supervisor, reading
    try:
        _PRCTL(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        os.chdir(folder)
        append = os.O_WRONLY | os.O_CREAT | os.O_APPEND
        files = [(0, os.devnull, os.O_RDONLY), (1, output, append), (2, errors, append)]
        job = os.posix_spawn(
            "/bin/sh",
            ["sh", "-c", _WRAPPER.format(command)],
            env,
            file_actions=[(os.POSIX_SPAWN_OPEN, *file, 0o644) for file in files],
            setsid=True,
            setsigdef=(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGPIPE, signal.SIGXFSZ),
        )
        while (ended := os.wait4(-1, 0))[0] != job:
            pass
        with contextlib.suppress(ChildProcessError):
            while True:
                if not os.waitpid(-1, os.WNOHANG)[0]:
                    send(below([os.getpid()]), signal.SIGKILL)
                    os.wait()
        _, status, used = ended
        said = f"{os.waitstatus_to_exitcode(status)} {used.ru_utime + used.ru_stime} {used.ru_maxrss}"
        os.write(writing, said.encode())
    finally:
        os._exit(0)


def _each(name):
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError), open(f"/proc/{pid}/{name}", "rb") as file:
            yield int(pid), file.read()


def below(roots):
    children = {}
    for pid, stat in _each("stat"):
        if stat:
            children.setdefault(int(stat.rpartition(b")")[2].split()[1]), []).append(pid)
    found = [child for root in roots for child in children.get(root, ())]
    for pid in found:
        found.extend(children.get(pid, ()))
    return found


def marked(marks):
    """Those with one of these values of FAKE_LSF_HOST, and all below them."""
    wanted = {os.fsencode(f"FAKE_LSF_HOST={mark}") for mark in marks}
    roots = [pid for pid, environ in _each("environ") if not wanted.isdisjoint(environ.split(b"\0"))]
    return roots + below(roots)


def send(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)
