"""What PBS does otherwise than the fake LSF's cluster, which places and runs the jobs here too."""

import signal
import time
from types import SimpleNamespace

from cluster import OVER, Cluster

SERVER = "pbs.lab"
SETTINGS = {"history": True, "torque": False, "kill_delay_s": 2, "gives_limit_statuses": True}
# The Exit_status of a job that PBS has ended for this cause.
STATUSES = {"TERM_RUNLIMIT": -29, "TERM_MEMLIMIT": -27, "TERM_ZOMBIE": -20}


def whole_id(job):
    return f"{job.id}.{SERVER}"


class PbsCluster(Cluster):
    """A job's `stat` and `term` are in LSF's words. `pbs_commands` turns them into PBS's."""

    def __init__(self, folder):
        super().__init__(folder)
        self.settings = SimpleNamespace(**vars(self.settings), **SETTINGS)

    def subjobs(self, order):
        return [job for job in self.jobs.values() if job.order is order]

    def unfinished_numbers(self):
        return {job.order.number for job in (*self.placed, *self.waiting)}

    def is_held(self, order):
        return not self.unfinished_numbers().isdisjoint(order.after)

    def delete(self, job):
        """What waits for a job that is itself still held is deleted with it."""
        was_held = self.is_held(job.order)
        self.kill(job, "TERM_OWNER")
        if was_held and job.order.number not in self.unfinished_numbers():
            dependents = [other for other in self.waiting if job.order.number in other.order.after]
            for other in dependents:
                self._abort(other)

    def _abort(self, job):
        if job.stat not in OVER:
            self.kill(job, "TERM_ABORT")
            for other in [other for other in self.waiting if job.order.number in other.order.after]:
                self._abort(other)

    def _place(self, order):
        settings = self.settings
        if self.is_held(order):
            return ""
        amounts = {"ncpus": (order.ptile or 1, max(settings.hosts.values())), "ngpus": (order.gpus, settings.gpus)}
        for name, (wanted, most) in amounts.items():
            if wanted > most:
                return f"Can Never Run: Insufficient amount of resource: {name} (R: {wanted} A: {most} T: {most})"
        if order.ptile and order.least // order.ptile > len(settings.hosts):
            return "Can Never Run: Not enough total nodes available"
        for name, wanted in order.licences.items():
            if wanted > (most := settings.licences[name]):
                return (
                    f"Can Never Run: Insufficient amount of server resource: {name} (R: {wanted} A: {most} T: {most})"
                )
        place = super()._place(order)
        return "Not Running: Not enough free nodes available" if isinstance(place, str) else place

    def _start(self, job, hosts):
        super()._start(job, hosts)
        if job.alarms:
            job.alarms = self._ending(job.alarms[0][0])

    def _ending(self, at):
        return [(at, signal.SIGTERM), (at + self.settings.kill_delay_s, signal.SIGKILL)]

    def _environment(self, job):
        order = job.order
        nodes = self.folder / whole_id(job)
        lines = [f"{host}\n" * (cpus // order.ncpus * order.mpiprocs) for host, cpus in job.hosts.items()]
        nodes.write_text("".join(lines))
        return {
            **order.env,
            **self.bare_environment(next(iter(job.hosts))),
            "PBS_JOBID": whole_id(job),
            "PBS_JOBNAME": order.name,
            "PBS_NODEFILE": str(nodes),
            "PBS_ENVIRONMENT": "PBS_BATCH",
            "PBS_O_WORKDIR": order.submitted_from,
            "NCPUS": str(order.ncpus),
            **({"PBS_ARRAY_INDEX": str(job.index)} if job.index else {}),
        }

    def _report(self, job):
        job.buffer.unlink(missing_ok=True)

    def kill(self, job, term, at_once=False):
        is_running = job.supervisor and not job.term and job.stat not in ("UNKWN", "ZOMBI")
        super().kill(job, term, at_once)
        if is_running and not at_once:
            job.alarms = self._ending(time.monotonic())

    def crash(self, host):
        """As after `node_fail_requeue`: a subjob starts again, and a job that may not do so ends."""
        lost = [job for job in self.placed if next(iter(job.hosts)) == host]
        super().crash(host)
        for job in lost:
            self.pipes = {pipe: other for pipe, other in self.pipes.items() if other is not job}
            job.term = "TERM_ZOMBIE"
            job.again = job.order.rerunnable
            job.supervisor = None
            self.finish(job)
