"""PBS's commands. Each returns what the client is to print or do."""

import getopt
import getpass
import os
import re
import shlex
import time
from types import SimpleNamespace

import commands as lsf_commands
from cluster import OVER
from pbs_cluster import SERVER, STATUSES, whole_id

VERSION = "22.05.11"
ssh = lsf_commands.ssh


class RefusedError(Exception):
    """Its text is what qsub prints."""


def _reply(lines=(), errors=(), code=0):
    return {"stdout": "".join(f"{line}\n" for line in lines), "stderr": "".join(f"{e}\n" for e in errors), "code": code}


def _clock(seconds):
    return f"{int(seconds) // 3600:02}:{int(seconds) // 60 % 60:02}:{int(seconds) % 60:02}"


def qsub(cluster, call):
    try:
        options, operands = getopt.getopt(call.arguments, "fVN:S:m:j:o:r:J:l:q:A:W:")
    except getopt.GetoptError as error:
        return _reply(errors=[f"qsub: invalid option -- '{error.opt}'", "usage: qsub [-a date_time] ..."], code=2)
    assert not operands, "the fake takes a script only on stdin"
    if call.stdin is None:
        return {"wants_stdin": True}
    try:
        order = _order(cluster, options, call)
    except RefusedError as error:
        return _reply(errors=[f"qsub: {error}"], code=188)
    fault = cluster.submission_faults.pop(0) if cluster.submission_faults else None
    known = {job.order.number for job in _known(cluster, with_history=cluster.settings.history)}
    number = None if fault == "lose" else cluster.add(order)
    if not known.issuperset(order.after):
        for job in [job for job in cluster.waiting if job.order.number == number]:
            cluster.kill(job, "TERM_ABORT")
    if fault:
        return _reply(errors=["qsub: End of File"], code=183)
    return _reply([f"{number}[].{SERVER}" if order.indices != [0] else f"{number}.{SERVER}"])


def _order(cluster, options, call):
    settings = cluster.settings
    given = dict(options)
    resources = dict(item.split("=", 1) for name, value in options if name == "-l" for item in value.split(","))
    hours, minutes, seconds = map(int, resources.pop("walltime", "0:0:0").split(":"))
    place = resources.pop("place", "free").split(":")
    select = resources.pop("select", "1")
    asked_hosts = re.findall(r":host=([^:+]+)", select)
    kinds = re.sub(r":host=[^:+]+", "", select).split("+")
    assert len(set(kinds)) == 1, "the fake takes chunks that differ only in their hosts"
    count, *amounts = kinds[0].split(":")
    chunks = int(count) * len(kinds)
    chunk = {"ncpus": "1", "mpiprocs": "1", "mem": "0mb", "ngpus": "0"}
    asked = dict(amount.split("=") for amount in amounts)
    if unknown := (asked.keys() - chunk.keys()) | (resources.keys() - settings.licences.keys()):
        raise RefusedError(f"Unknown resource: {min(unknown)}")
    chunk |= asked
    order = SimpleNamespace(
        name=given.get("-N", "STDIN"),
        indices=_indices(given, settings.max_array),
        after=_dependencies(given.get("-W")),
        command=f"exec /bin/sh -c {shlex.quote(call.stdin)}",
        env=call.env if "-V" in given else {},
        cwd=str(cluster.folder),  # stands for the home folder
        submitted_from=call.cwd,
        user=getpass.getuser(),
        queue=given.get("-q", next(iter(settings.queues))),
        project=given.get("-A"),
        rerunnable=given.get("-r", "y") == "y",
        minutes=hours * 60 + minutes + seconds / 60,
        ncpus=int(chunk["ncpus"]),
        mpiprocs=int(chunk["mpiprocs"]),
        least=chunks * int(chunk["ncpus"]),
        most=chunks * int(chunk["ncpus"]),
        ptile=int(chunk["ncpus"]) if "scatter" in place else 0,
        memory_mb=int(chunk["mem"].removesuffix("mb")),
        gpus=int(chunk["ngpus"]),
        licences={name: int(count) for name, count in resources.items()},
        exclusive=bool({"excl", "exclhost"} & set(place)),
        # The shared cluster reads these too.
        memory_per="host",
        memory_limit_mb=0,
        throttle=0,
        one_host=False,
        held=False,
        asked_hosts=asked_hosts,
        resources="",
        output=None,
        errors=None,
    )
    queue = settings.queues.get(order.queue)
    if queue is None:
        raise RefusedError("Unknown queue")
    if order.minutes > queue.get("minutes", order.minutes) or order.memory_mb > queue.get("memory_mb", order.memory_mb):
        raise RefusedError("Job violates queue and/or server resource limits")
    if settings.pending_cap is not None and len(cluster.waiting) + len(order.indices) > settings.pending_cap:
        raise RefusedError(f"would exceed queue {order.queue}'s per-user limit of jobs in 'Q' state")
    return order


def _indices(given, most):
    if "-J" not in given:
        return [0]
    first, last = map(int, given["-J"].split("-"))
    if first >= last:
        raise RefusedError("illegal -J value")
    if given.get("-r") == "n":
        raise RefusedError("cannot submit non-rerunable Array Job")
    if last - first >= most:
        raise RefusedError("Array job exceeds server or queue size limit")
    return list(range(first, last + 1))


def _dependencies(attribute):
    if attribute is None:
        return []
    kind, *ids = attribute.split(":")
    assert kind == "depend=afterany", "the fake knows no other -W"
    if any(re.search(r"\[\d", job_id) for job_id in ids):
        raise RefusedError("Invalid request")
    return [int(re.match(r"\d+", job_id)[0]) for job_id in ids]


def _known(cluster, with_history):
    """A subjob that is over stays for as long as its array does."""
    unfinished = cluster.unfinished_numbers()
    jobs = cluster.jobs.values()
    return [job for job in jobs if job.order.number in unfinished or (with_history and not job.forgotten)]


def _named(jobs, word):
    """The whole id that a word stands for, and its jobs."""
    own = word.partition(".")[0]
    return f"{own}.{SERVER}", [job for job in jobs if own in (job.id, job.index and f"{job.order.number}[]")]


def _array_id(job):
    return f"{job.order.number}[].{SERVER}" if job.index else whole_id(job)


def qselect(cluster, call):
    assert call.arguments == ["-u", getpass.getuser()]
    return _reply(dict.fromkeys(map(_array_id, _known(cluster, with_history=False))))


def qstat(cluster, call):
    settings = cluster.settings
    if call.arguments == ["--version"]:
        return _reply(["Version: 6.1.3", "Commit: unknown"] if settings.torque else [f"pbs_version = {VERSION}"])
    options, operands = getopt.getopt(call.arguments, "ftxBQF:")
    given = dict(options)
    if "-B" in given:
        return _reply([f"Server: {SERVER}", f"    default_queue = {next(iter(settings.queues))}"])
    if "-Q" in given:
        lines = []
        for name in operands or settings.queues:
            lines += [f"Queue: {name}", "    queue_type = Execution"]
            if minutes := settings.queues.get(name, {}).get("minutes"):
                lines.append(f"    resources_max.walltime = {_clock(minutes * 60)}")
        return _reply(lines)
    assert given["-F"] == "json" and "-f" in given and operands
    records = {}
    errors = []
    code = 0
    for word in operands:
        job_id, jobs = _named(_known(cluster, with_history="-x" in given), word)
        if "-x" in given and not settings.history:
            errors.append(f"qstat: PBS is not configured to maintain job history {job_id}")
        elif jobs:
            records |= _records(cluster, job_id, jobs, with_subjobs="-t" in given)
        elif _named(_known(cluster, settings.history), word)[1]:
            errors.append(f"qstat: {job_id} Job has finished, use -x or -H to obtain historical job information")
            code = 35
        else:
            errors.append(f"qstat: Unknown Job Id {job_id}")
            code = 153
    document = {"timestamp": int(time.time()), "pbs_version": VERSION, "pbs_server": SERVER}
    return _reply([_almost_json(document | ({"Jobs": records} if records else {}))], errors, code)


def _records(cluster, job_id, jobs, with_subjobs):
    if "[]" not in job_id:
        return {job_id: _attributes(cluster, jobs[0])}
    array = {"Job_Name": jobs[0].order.name, "job_state": "B", "array": "True"}
    subjobs = {whole_id(job): _attributes(cluster, job) for job in jobs}
    for attributes in subjobs.values():
        if attributes["job_state"] == "Q" and "comment" in attributes:
            array["comment"] = attributes.pop("comment")
    return {job_id: array, **subjobs} if with_subjobs else {job_id: array}


def _attributes(cluster, job):
    order = job.order
    state = {"PEND": "Q", "RUN": "R", "SSUSP": "S"}.get(job.stat, "F")
    if state == "Q" and cluster.is_held(order):
        state = "H"
    elif state == "F" and order.number in cluster.unfinished_numbers():
        state = "X"
    attributes = {"Job_Name": order.name}
    if job.started:
        attributes["resources_used"] = {"mem": f"{job.memory_kb}kb", "walltime": _clock(job.run_s)}
        attributes["exec_host"] = "+".join(f"{host}/0*{cpus}" for host, cpus in job.hosts.items())
        attributes["stime"] = time.asctime(time.gmtime(job.started))
    attributes["job_state"] = state
    attributes["Resource_List"] = {"ncpus": order.least}
    if order.gpus:
        attributes["Resource_List"]["ngpus"] = order.gpus * order.least // order.ncpus
    if order.minutes:
        attributes["Resource_List"]["walltime"] = _clock(round(order.minutes * 60))
    attributes["Variable_List"] = {"PBS_O_WORKDIR": order.submitted_from, **order.env}
    if state == "Q" and job.reason.startswith(("Can Never", "Not Running")):
        attributes["comment"] = job.reason
    if job.stat in OVER:
        attributes |= _ending(cluster, job)
    return attributes


def _ending(cluster, job):
    if job.term in ("TERM_OWNER", "TERM_ADMIN"):
        ending = {"substate": 91}
    else:
        ending = {"substate": 92 if job.stat == "DONE" else 93}
    if job.term in STATUSES and cluster.settings.gives_limit_statuses:
        ending["Exit_status"] = STATUSES[job.term]
    elif job.code is not None:
        ending["Exit_status"] = job.code if job.code >= 0 else 256 - job.code
    return ending


def _almost_json(value, indent=""):
    """With the faults of most versions: nothing is escaped, and whatever looks like a number gets no quotes."""
    if isinstance(value, dict):
        inner = f"{indent}    "
        lines = ",\n".join(f'{inner}"{name}":{_almost_json(item, inner)}' for name, item in value.items())
        return f"{{\n{lines}\n{indent}}}"
    return str(value) if re.fullmatch(r"-?[0-9]*\.?[0-9]+", str(value)) else f'"{value}"'


def qdel(cluster, call):
    errors = []
    for word in call.arguments:
        job_id, jobs = _named(_known(cluster, cluster.settings.history), word)
        live = [job for job in jobs if job.stat not in OVER]
        if not live:
            errors.append(f"qdel: {'Job has finished' if jobs else 'Unknown Job Id'} {job_id}")
        for job in live:
            job.again = False
            cluster.delete(job)
    return _reply(errors=errors, code=153 if errors else 0)


def pbsnodes(cluster, call):
    lines = []
    for host, cpus in cluster.settings.hosts.items():
        state = "state-unknown,down" if host in cluster.dead else "free"
        if host in cluster.settings.closed:
            state = "offline"
        available = {"host": host, "ncpus": cpus, "ngpus": cluster.settings.gpus}
        lines += [host, f"     state = {state}"]
        lines += [*(f"     resources_available.{name} = {value}" for name, value in available.items()), ""]
    return _reply(lines)


def pbs_attach(cluster, call):
    """It takes only a whole id, of a job that runs on this host."""
    option, job_id, *words = call.arguments
    host = call.env["FAKE_LSF_HOST"].split()[0]
    if option != "-j" or not any(whole_id(job) == job_id and host in job.hosts for job in cluster.placed):
        return _reply(errors=[f"{os.path.basename(call.argv[0])}: tm_attach: no matching job found"], code=1)
    return {"tasks": [call.env], "command": shlex.join(words)}
