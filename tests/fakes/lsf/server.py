"""Stands for LSF's daemons. It serves the folder in $FAKE_LSF until its stdin is closed."""

import contextlib
import json
import marshal
import os
import select
import signal
import socket
import sys
import traceback
from types import SimpleNamespace

import commands
import processes
import submitting
from cluster import OVER, Cluster

_NEED_THE_DAEMON = ("bsub", "bjobs", "bkill", "bparams", "bhosts")


class Controls:
    """What tests can do to the cluster. See tests/fake_lsf.py."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.crash, self.revive, self.write_reports = cluster.crash, cluster.revive, cluster.write_reports

    def configure(self, settings):
        assert not settings.keys() - vars(self.cluster.settings).keys(), settings
        vars(self.cluster.settings).update(settings)

    def spoil_submissions(self, faults):
        assert set(faults) <= {None, "hang", "fail", "lose", "twice"}, faults
        self.cluster.submission_faults += faults

    def kill(self, id, term, again):
        job = self.cluster.jobs[id]
        if job.stat not in OVER:
            job.again = again
            self.cluster.kill(job, term, at_once=term == "TERM_MEMLIMIT")

    def suspend(self, id, suspended):
        job = self.cluster.jobs[id]
        assert job.supervisor, f"{id} is not running"
        job.stat = "SSUSP" if suspended else "RUN"
        processes.send(processes.below([job.supervisor]), signal.SIGSTOP if suspended else signal.SIGCONT)

    def forget(self, history):
        for job in self.cluster.jobs.values():
            if job.stat in OVER:
                job.forgotten, job.purged = True, history or job.purged

    def jobs(self):
        own = ("id", "index", "stat", "hosts", "code", "term", "starts")
        asked = ("name", "queue", "project", "minutes", "memory_mb", "memory_limit_mb", "licences", "gpus", "exclusive")
        return [
            {name: getattr(job, name) for name in own} | {name: getattr(job.order, name) for name in asked}
            for job in self.cluster.jobs.values()
        ]


def answer(cluster, request, answer_command):
    if "control" in request:
        return {"value": getattr(Controls(cluster), request["control"])(*request["arguments"])}
    call, (name, *arguments) = SimpleNamespace(**request), request["argv"]
    call.arguments = arguments
    if call.tries == 1 and call.stdin is None:
        with open(cluster.folder / "calls", "a") as log:
            print(json.dumps(call.argv), file=log)
    return answer_command(cluster, name, call)


def answer_as_lsf(cluster, name, call):
    call.is_last_try = call.tries >= int(call.env.get("LSB_NTRIES", sys.maxsize))
    if cluster.settings.down and name in _NEED_THE_DAEMON:
        then = {"code": 255} if call.is_last_try else {"sleep_s": cluster.settings.retry_s}
        return {"stderr": "LSF is down. Please wait ...\n", **then}
    reply = getattr(submitting if name == "bsub" else commands, name)(cluster, call)
    if cluster.settings.noise and name in _NEED_THE_DAEMON:
        reply |= {stream: f"{cluster.settings.noise}\n{reply.get(stream, '')}" for stream in ("stdout", "stderr")}
    return reply


def serve(cluster, listener, answer_command):
    line, _ = listener.accept()
    with line, contextlib.suppress(OSError, EOFError):
        request = marshal.loads(b"".join(iter(lambda: line.recv(1 << 16), b"")))
        try:
            reply = answer(cluster, request, answer_command)
        except Exception:
            reply = {"stderr": traceback.format_exc(), "code": 70}
        line.sendall(marshal.dumps(reply))


def main(cluster, answer_command):
    os.chdir(cluster.folder)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind("socket")
    listener.listen(512)
    print("ready", flush=True)
    try:
        while True:
            cluster.dispatch()
            wait_s = cluster.ring()
            ready, _, _ = select.select([0, listener, *cluster.pipes], [], [], wait_s)
            if 0 in ready:
                return
            for source in ready:
                if source is not listener:
                    cluster.reap(source)
            if listener in ready:
                serve(cluster, listener, answer_command)
    finally:
        cluster.stop()


if __name__ == "__main__":
    main(Cluster(os.environ["FAKE_LSF"]), answer_as_lsf)
