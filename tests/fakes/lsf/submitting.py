"""bsub."""

import getpass
import os
import re
import shlex
from types import SimpleNamespace

from reports import KB_IN

_FLAGS = ("-x", "-r", "-rn", "-H", "-N", "-B")
_VALUED = (
    *("-J", "-Jd", "-P", "-q", "-n", "-R", "-M", "-W", "-We", "-c", "-gpu", "-o", "-oo", "-e", "-eo"),
    *("-env", "-cwd", "-G", "-g", "-u", "-sp", "-app", "-sla", "-w", "-m"),
)


class RefusedError(Exception):
    pass


def bsub(cluster, call):
    try:
        options, command = _split(call.arguments)
        if not command:
            if call.stdin is None:
                return {"wants_stdin": True}
            directives = [word for line in re.findall(r"(?m)^#BSUB(.*)", call.stdin) for word in shlex.split(line)]
            options, command = _split(directives)[0] + options, call.stdin
        elif len(command) > 4094:
            raise RefusedError("Command is too long")
        order = _order(cluster.settings, options, command, call)
        order.after = _awaited(cluster, dict(options).get("-w"))
    except KeyError as error:
        return {"stderr": f"bsub: illegal option -- {error.args[0][1:]}\nUsage: bsub [options] command\n", "code": 255}
    except ValueError:
        return {"stderr": "Bad argument. Job not submitted.\n", "code": 255}
    except RefusedError as error:
        return {"stderr": f"{error}. Job not submitted.\n", "code": 255}
    cap = cluster.settings.pending_cap
    if cap is not None and len(cluster.waiting) + len(order.indices) > cap:
        full = f"User <{order.user}>: Pending job threshold reached."
        if call.is_last_try:
            return {"stderr": f"{full} Job not submitted.\n", "code": 255}
        return {"stderr": f"{full} Retrying in 60 seconds...\n", "sleep_s": cluster.settings.retry_s}
    fault = cluster.submission_faults.pop(0) if cluster.submission_faults else None
    for _ in range({"lose": 0, "twice": 2}.get(fault, 1)):
        number = cluster.add(order)
    if fault == "hang":
        return {"sleep_s": 3600, "code": 255}
    if fault in ("fail", "lose"):
        words = "Failed in an LSF library call: Failed in sending/receiving a message: Connection reset by peer"
        return {"stderr": f"{words}. Job not submitted.\n", "code": 255}
    reply = f"Job <{number}> is submitted to {'default ' * ('-q' not in dict(options))}queue <{order.queue}>.\n"
    return {"stderr" if "BSUB_STDERR" in call.env else "stdout": reply * ("BSUB_QUIET" not in call.env), "code": 0}


def _split(words):
    options, words = [], list(words)
    while words and words[0].startswith("-"):
        option = words.pop(0)
        if option not in _FLAGS and not (option in _VALUED and words):
            raise KeyError(option)
        options.append((option, words.pop(0) if option in _VALUED else ""))
    return options, " ".join(words)


def _order(settings, options, command, call):
    given = dict(options)
    least, _, most = given.get("-n", "1").partition(",")
    hours, _, minutes = given.get("-W", "0").rpartition(":")
    gpus = re.search(r"num=(\d+)", given.get("-gpu", ""))
    output, errors = given.get("-oo", given.get("-o")), given.get("-eo", given.get("-e"))
    order = SimpleNamespace(
        **_array(settings, given.get("-J", "NONAME")),
        **_resources(settings, " ".join(value for option, value in options if option == "-R")),
        command=command,
        user=getpass.getuser(),
        env=call.env if settings.passes_environment and given.get("-env") != "none" else {},
        cwd=os.path.join(call.cwd, given["-cwd"]) if "-cwd" in given else call.cwd,
        output=output,
        errors=None if errors == output else errors,
        overwrites="-oo" in given,
        queue=given.get("-q", next(iter(settings.queues))),
        project=given.get("-P", "default"),
        least=int(least),
        most=int(most or least),
        minutes=int(hours or 0) * 60 + int(minutes),
        memory_limit_mb=_megabytes(given.get("-M", "0").rstrip("!"), settings.unit),
        gpus=int(gpus[1]) if gpus else int("-gpu" in given),
        exclusive="-x" in given,
        held="-H" in given,
        asked_hosts=given.get("-m", "").split(),
    )
    for host in set(order.asked_hosts) - settings.hosts.keys():
        raise RefusedError(f"{host}: Bad host name, host group name or cluster name")
    queue = settings.queues.get(order.queue)
    if queue is None:
        raise RefusedError(f"{order.queue}: No such queue")
    if queue.get("closed"):
        raise RefusedError(f"{order.queue}: Queue has been closed")
    if order.exclusive and not queue.get("exclusive", True):
        raise RefusedError(f"{order.queue}: Queue does not accept EXCLUSIVE jobs")
    if "projects" in queue and order.project not in queue["projects"]:
        raise RefusedError(f"Project {order.project} is not known here.\nRequest aborted by esub")
    if order.minutes > queue.get("minutes", order.minutes):
        raise RefusedError("RUNLIMIT: Cannot exceed queue's hard limit(s)")
    if order.memory_limit_mb > queue.get("memory_mb", order.memory_limit_mb):
        raise RefusedError("MEMLIMIT: Cannot exceed queue's hard limit(s)")
    if order.least > sum(settings.hosts.values()):
        raise RefusedError("Too many processors requested")
    order.minutes = order.minutes or queue.get("minutes", 0)
    return order


def _awaited(cluster, expression):
    """The numbers in `ended(N) && ...`, which is all of -w that is known here."""
    if expression is None:
        return []
    if not re.fullmatch(r"ended\(\d+\)( && ended\(\d+\))*", expression):
        raise RefusedError("Dependency condition syntax error")
    numbers = [int(number) for number in re.findall(r"\d+", expression)]
    for number in set(numbers) - {job.order.number for job in cluster.remembered()}:
        raise RefusedError(f"{number}: No matching job found")
    return numbers


def _array(settings, text):
    if "[" not in text:
        return {"name": text, "title": text, "indices": [0], "throttle": 0}
    found = re.fullmatch(r"(([\w.-]+)\[([\d,:-]{1,253})\])(?:%(\d+))?", text)
    if not found:
        raise RefusedError("Bad job name")
    chosen = indices(found[3])
    if not chosen or chosen[0] < 1:
        raise RefusedError("Bad job name")
    if chosen[-1] > settings.max_array:
        raise RefusedError("Job array index too large")
    return {"name": found[2], "title": found[1], "indices": chosen, "throttle": int(found[4] or 0)}


def indices(text):
    parts = re.findall(r"(\d+)(?:-(\d+)(?::(\d+))?)?", text)
    return sorted(
        {at for first, last, step in parts for at in range(int(first), int(last or first) + 1, int(step or 1))}
    )


def _resources(settings, text):
    sections = re.findall(r"(\w+)\[([^\]]*)\]", text)
    found = dict(sections)
    if re.sub(r"(select|order|rusage|span|same|affinity)\[[^\]]*\]", "", text).strip():
        raise RefusedError("Bad resource requirement syntax")
    for name in ("span", "rusage"):
        if [section for section, _ in sections].count(name) > 1:
            raise RefusedError(f'Error near "{name}": duplicate section')
    span = re.fullmatch(r"(hosts=1)|ptile=(\d+)|", found.get("span", ""))
    reserved = dict(item.split("=") for item in re.split("[:,]", found.get("rusage", "")) if item)
    memory, _, per = reserved.pop("mem", "0").partition("/")
    if not span or per not in ("", "host", "job", "task") or reserved.keys() - settings.licences.keys():
        raise RefusedError("Bad resource requirement syntax")
    return {
        "resources": text,
        "one_host": bool(span[1]),
        "ptile": int(span[2] or 0),
        "memory_mb": _megabytes(memory, settings.unit),
        "memory_per": per,
        "licences": {name: int(count) for name, count in reserved.items()},
    }


def _megabytes(text, unit):
    number, letter = re.fullmatch(r"(.*?)(?:([KMGT])B?)?", text).groups()
    return float(number) * KB_IN[letter or unit[0]] / 1024
