"""What LSF writes about a job that has ended."""

import time

RULE = "-" * 60
CAUSES = {
    "TERM_OWNER": "job killed by owner",
    "TERM_FORCE_OWNER": "job killed by owner without time for cleanup",
    "TERM_ADMIN": "job killed by root or an administrator",
    "TERM_RUNLIMIT": "job killed after reaching LSF run time limit",
    "TERM_MEMLIMIT": "job killed after reaching LSF memory usage limit",
    "TERM_PREEMPT": "job killed after preemption",
    "TERM_REQUEUE_ADMIN": "job killed and requeued by root or an administrator",
    "TERM_ZOMBIE": "job exited while LSF is not available",
    "TERM_CWD_NOTEXIST": "current working directory is not accessible or does not exist on the execution host",
}
KB_IN = {"K": 1, "M": 1 << 10, "G": 1 << 20, "T": 1 << 30}


def cause(job):
    return f"{job.term}: {CAUSES.get(job.term, 'job killed')}" if job.term else ""


def places(job):
    return [f"{slots}*{host}" if slots > 1 else host for host, slots in job.hosts.items()]


def report(job, unit, direct):
    order, now = job.order, time.ctime()
    if job.code < 0:
        verdict = f"Exited with signal termination: {'Killed' if job.code == -9 else -job.code}."
    else:
        verdict = f"Exited with exit code {job.code}." if job.code else "Successfully completed."
    first, *others = places(job)
    usage = {
        "CPU time": f"{job.cpu_s:.2f} sec.",
        "Max Memory": f"{job.memory_kb / KB_IN[unit[0]]:.{2 * (unit[0] in 'GT')}f} {unit}" if job.memory_kb else "-",
        "Max Swap": "-",
        "Run time": f"{job.run_s:.0f} sec.",
        "Turnaround time": f"{time.time() - order.submitted:.0f} sec.",
    }
    who = f"user <{order.user}> in cluster <fake>"
    lines = [
        *["", RULE] * direct,
        f"Sender: LSF System <lsfadmin@{next(iter(job.hosts))}>",
        f"Subject: Job {job.id}: <{order.title}> in cluster <fake> {'Exited' if job.code or job.term else 'Done'}",
        "",
        f"Job <{order.title}> was submitted from host <login> by {who} at {time.ctime(order.submitted)}",
        f"Job was executed on host(s) <{first}>, in queue <{order.queue}>, as {who} at {time.ctime(job.started)}",
        *(f"{'':28}<{place}>" for place in others),
        f"<{order.env.get('HOME', '/')}> was used as the home directory.",
        f"<{job.cwd}> was used as the working directory.",
        f"Started at {time.ctime(job.started)}",
        f"Terminated at {now}",
        f"Results reported at {now}",
        *("", "Your job looked like:", "", RULE, "# LSBATCH: User input", order.command, RULE, ""),
        *[f"{cause(job)}."] * bool(job.term),
        *(verdict, "", "Resource usage summary:", ""),
        *(f"    {name + ' :':45}{value}" for name, value in usage.items()),
        "",
        f"The output (if any) {'is above this job summary.' if direct else 'follows:'}",
    ]
    return "\n".join(lines) + "\n\n"


def last_events(job):
    used = f"The CPU time used is {job.cpu_s:.1f} seconds"
    if job.stat == "DONE":
        return [f"Done successfully. {used}", "Post job process done successfully"]
    how = "" if not job.code else f" by signal {-job.code}" if job.code < 0 else f" with exit code {job.code}"
    return [f"Exited{how}. {used}", "Completed <exit>" + f"; {cause(job)}" * bool(job.term)]


def history(job, wrap):
    order = job.order
    lines = [
        f"Job <{job.id}>, Job Name <{job.name}>, User <{order.user}>, Project <{order.project}>, "
        f"Command <{order.command}>",
        *(f"{time.ctime(when)[:-5]}: {event};" for when, event in job.events),
    ]
    if wrap:
        lines = [
            f"\n{'':21}".join([line[:79], *(line[at : at + 58] for at in range(79, len(line), 58))]) for line in lines
        ]
    summary = f"Summary of time in seconds spent in various states by  {time.ctime()[:-5]}"
    table = f"  PEND     PSUSP    RUN      USUSP    SSUSP    UNKWN    TOTAL\n  0        0        {job.run_s:<9.0f}"
    return "\n".join(["", *lines, "", summary, f"{table}0        0        0        {job.run_s:.0f}", ""])
