"""The commands other than bsub. Each returns what the client is to print or do."""

import fnmatch
import json
import re
import signal

import processes
import reports
from cluster import OVER
from submitting import indices


def _parse(arguments, valued):
    options, words = {}, list(arguments)
    while words and words[0].startswith("-"):
        option = words.pop(0)
        options[option] = words.pop(0) if option in valued else True
    return options, words


def _named(jobs, word):
    number, _, chosen = word.partition("[")
    wanted = set(indices(chosen))
    return [job for job in jobs if str(job.order.number) == number and (not chosen or job.index in wanted)]


def _lines(lines):
    return "".join(f"{line}\n" for line in lines)


def _fields(job, hms):
    def clock(seconds):
        return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"

    order, run_s = job.order, int(job.run_s)
    reason = {"PEND": job.reason, "PSUSP": "Job was suspended by the user while pending"}.get(job.stat)
    return {
        "jobid": str(order.number),
        "jobindex": str(job.index),
        "job_name": job.name,
        "stat": job.stat,
        "user": order.user,
        "queue": order.queue,
        "proj_name": order.project,
        "exit_code": str(job.code) if job.code and job.code > 0 else "",
        "exit_reason": reports.cause(job) if job.stat == "EXIT" else "",
        "pend_reason": f"{reason};" if reason else "",
        "exec_host": ":".join(reports.places(job)),
        "first_host": next(iter(job.hosts), ""),
        "run_time": clock(run_s) if hms else f"{run_s} second(s)",
        "runtimelimit": (clock(order.minutes * 60) if hms else f"{order.minutes:.1f}") if order.minutes else "",
        "max_mem": f"{job.memory_kb // 1024} Mbytes" if job.memory_kb else "",
    }


_FIELD_NAMES = (
    *("jobid", "jobindex", "job_name", "stat", "user", "queue", "proj_name", "exit_code", "exit_reason"),
    *("pend_reason", "exec_host", "first_host", "run_time", "runtimelimit", "max_mem"),
)


def bjobs(cluster, call):
    options, ids = _parse(call.arguments, ("-o", "-J", "-u"))
    layout = options.get("-o", "jobid user stat queue exec_host job_name")
    layout, delimiter = re.fullmatch(r"""(.*?)(?:delimiter=['"](.)['"])?\s*""", layout).groups()
    names = layout.lower().split()
    for name in names:
        if name not in _FIELD_NAMES:
            return {"stderr": f"<{name}> in the format string is not a valid field name.\n", "code": 99}
    known = cluster.remembered()
    if ids:
        named = {word: _named(known, word) for word in ids}
        jobs, missing = [job for found in named.values() for job in found], [word for word in ids if not named[word]]
    else:
        jobs, missing = [job for job in known if "-a" in options or job.stat not in OVER], []
    if "-J" in options:
        jobs = [job for job in jobs if fnmatch.fnmatchcase(job.order.name, options["-J"])]
    rows = [_fields(job, cluster.settings.hms) for job in jobs]
    errors = [f"Job <{word}> is not found" for word in missing]
    code = 255 * bool((missing or not jobs) if cluster.settings.consistent_exit_code else (missing and jobs))
    if not jobs and not ids:
        none = "No job found" if "-a" in options else "No unfinished job found"
        return {"stderr": _lines([f"Job <{options['-J']}> is not found" if "-J" in options else none]), "code": code}
    if "-json" in options:
        records = [{name.upper(): row[name] for name in names} for row in rows]
        records += [{"JOBID": word, "ERROR": error} for word, error in zip(missing, errors, strict=True)]
        reply = {"COMMAND": "bjobs", "JOBS": len(records), "RECORDS": records}
        return {"stdout": json.dumps(reply, indent=2, separators=(",", ":")) + "\n", "code": code}
    table = [[name.upper() for name in names]] * bool(rows and "-noheader" not in options)
    table += [[row[name] or "-" for name in names] for row in rows]
    return {"stdout": _lines(map((delimiter or " ").join, table)), "stderr": _lines(errors), "code": code}


def bkill(cluster, call):
    options, ids = _parse(call.arguments, ("-s", "-J"))
    known = [job for job in cluster.remembered() if fnmatch.fnmatchcase(job.order.name, options.get("-J", "*"))]
    live, said, errors = [job for job in known if job.stat not in OVER], [], []
    if not ids and "-J" in options and live:
        ids = [str(live[-1].order.number)]
    for word in ids:
        jobs = live if word == "0" else _named(known, word)
        if not jobs:
            errors.append(f"Job <{word}>: No matching job found")
        for job in jobs:
            if job.stat in OVER:
                errors.append(f"Job <{job.id}>: Job has already finished")
            elif "-s" in options:
                name = options["-s"].removeprefix("SIG")
                number = int(name) if name.isdigit() else signal.Signals[f"SIG{name}"]
                processes.send(processes.below([job.supervisor] if job.supervisor else []), number)
                said.append(f"Job <{job.id}> is being signaled")
            else:
                job.again = False
                cluster.kill(job, "TERM_FORCE_OWNER" if "-r" in options else "TERM_OWNER", "-r" in options)
                said.append(f"Job <{job.id}> is being terminated")
    return {"stdout": _lines(said), "stderr": _lines(errors), "code": 255 * bool(errors or not ids)}


def bhist(cluster, call):
    options, ids = _parse(call.arguments, ("-n",))
    logged = [job for job in cluster.jobs.values() if not job.purged]
    jobs = [job for word in ids for job in _named(logged, word)]
    if not jobs:
        return {"stderr": "No matching job found\n", "code": 255}
    if "-l" not in options and "-UF" not in options:
        rows = [f"{job.id} {job.order.user} {job.name} {job.run_s:.0f}" for job in jobs]
        return {"stdout": _lines(["JOBID USER JOB_NAME RUN", *rows]), "code": 0}
    return {"stdout": f"{'-' * 78}\n".join(reports.history(job, "-UF" not in options) for job in jobs), "code": 0}


def bparams(cluster, call):
    settings = cluster.settings
    values = {
        "DEFAULT_QUEUE": next(iter(settings.queues)),
        "CLEAN_PERIOD": settings.clean_period_s,
        "MAX_JOB_ARRAY_SIZE": settings.max_array,
        "RESOURCE_RESERVE_PER_TASK": "Y" if settings.reserve_per_task else "N",
    }
    if "-a" not in call.arguments:
        return {"stdout": f"Default Queues:  {values['DEFAULT_QUEUE']}\n", "code": 0}
    return {"stdout": _lines(f"\t{name} = {value}" for name, value in values.items()), "code": 0}


def bqueues(cluster, call):
    """Only with -noheader, and -o with one field."""
    options, names = _parse(call.arguments, ("-o",))
    queues = [cluster.settings.queues[name] for name in names or cluster.settings.queues]
    if options["-o"] == "hosts":
        return {"stdout": _lines("all" for _ in queues), "code": 0}
    return {"stdout": _lines(f"{each['minutes']:.1f} min" if "minutes" in each else "-" for each in queues), "code": 0}


def _host_status(cluster, host):
    if cluster.settings.hosts_closed or host in cluster.settings.closed:
        return "closed_Adm"
    return "unavail" if host in cluster.dead else "ok"


def bhosts(cluster, call):
    rows = []
    for host, slots in cluster.settings.hosts.items():
        used = sum(job.hosts.get(host, 0) for job in cluster.placed)
        rows.append(f"{host} {_host_status(cluster, host)} - {slots} {used} {used} 0 0 0")
    return {"stdout": _lines(["HOST_NAME STATUS JL/U MAX NJOBS RUN SSUSP USUSP RSV", *rows]), "code": 0}


def blaunch(cluster, call):
    options, words = _parse(call.arguments, ("-z", "-u", "-o", "-l", "-p"))
    index = call.env.get("LSB_JOBINDEX", "0")
    job = cluster.jobs.get(call.env.get("LSB_JOBID", "") + f"[{index}]" * (index != "0"))
    if not job or not job.supervisor:
        return {"stderr": "blaunch: it can be used only inside a running LSF job\n", "code": 255}
    if "-u" in options:
        with open(f"{call.cwd}/" * (options["-u"][0] != "/") + options["-u"]) as file:
            hosts = file.read().split()
    elif "-z" in options:
        hosts = options["-z"].split()
    elif words and words[0] in cluster.settings.hosts:
        hosts = [words.pop(0)]
    else:
        hosts = [host for host, slots in job.hosts.items() for _ in range(slots)]
    for host in hosts:
        if host not in job.hosts or host in cluster.dead:
            return {"stderr": f"blaunch: no task of job <{job.id}> can be started on host <{host}>\n", "code": 255}
    tasks = [{**call.env, "FAKE_LSF_HOST": cluster.mark(host)} for host in hosts]
    return {"tasks": tasks, "command": "exec </dev/null; " * ("-n" in options) + " ".join(words)}


def ssh(cluster, call):
    """It knows the cluster's hosts and `login`, and reaches nothing else."""
    _, (host, *words) = _parse(call.arguments, ("-o", "-l", "-p", "-i", "-F", "-S", "-J", "-E", "-e"))
    host = host.rpartition("@")[2]
    if host not in (*cluster.settings.hosts, "login"):
        return {"stderr": f"ssh: Could not resolve hostname {host}: Name or service not known\n", "code": 255}
    if host in cluster.dead:
        return {"stderr": f"ssh: connect to host {host} port 22: No route to host\n", "code": 255}
    command = " ".join(words[1:] if words[:1] == ["--"] else words)
    return {"tasks": [cluster.bare_environment(host)], "command": command or "exec sh", "cwd": str(cluster.folder)}
