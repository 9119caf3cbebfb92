#!/usr/bin/env -S python3 -IS
"""Every command in bin/. It hands its arguments to the server and does as it is told."""

import _signal
import _socket  # `socket` and `signal` would double the time that a command takes to start.
import marshal
import os
import sys
import time


def ask(request):
    line, folder = _socket.socket(_socket.AF_UNIX), os.open(os.environ["FAKE_LSF"], os.O_RDONLY)
    line.connect(f"/proc/self/fd/{folder}/socket")  # A socket's path may have only 107 bytes.
    line.sendall(marshal.dumps(request))
    line.shutdown(_socket.SHUT_WR)
    reply = marshal.loads(b"".join(iter(lambda: line.recv(1 << 16), b"")))
    line.close()
    os.close(folder)
    return reply


def launch(tasks, command):
    _signal.signal(_signal.SIGPIPE, _signal.SIG_DFL)
    if len(tasks) == 1:
        os.execve("/bin/sh", ["sh", "-c", command], tasks[0])
    pids = [os.posix_spawn("/bin/sh", ["sh", "-c", command], env) for env in tasks]
    return max(abs(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])) for pid in pids)


def main():
    request = {"argv": [os.path.basename(sys.argv[0]), *sys.argv[1:]], "env": dict(os.environ), "cwd": os.getcwd()}
    request |= {"tries": 1, "stdin": None}
    while True:
        try:
            reply = ask(request)
        except (OSError, KeyError, EOFError):
            reply = {"stderr": "Failed in an LSF library call: Unable to open file lsf.conf\n", "code": 255}
        for stream, name in ((sys.stdout, "stdout"), (sys.stderr, "stderr")):
            stream.buffer.write(os.fsencode(reply.get(name, "")))
            stream.flush()
        if "tasks" in reply:
            os.chdir(reply.get("cwd", "."))
            return launch(reply["tasks"], reply["command"])
        time.sleep(reply.get("sleep_s", 0))
        if "code" in reply:
            return reply["code"]
        if reply.get("wants_stdin"):
            request["stdin"] = sys.stdin.read()
        else:
            request["tries"] += 1


sys.exit(main())
