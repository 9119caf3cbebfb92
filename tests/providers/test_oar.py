"""OAR's commands and answers, the Grid'5000 API and Kadeploy, without root. The real OAR is in lab/."""

import asyncio
import json
import logging
import os
import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from support.fake_grid5000 import Api

from benchyard.agent.relay.host import fetch, read_tails
from benchyard.campaign.sites import Deploy, Site
from benchyard.providers.base import (
    ArrayLimitError,
    Job,
    JobRequest,
    QueueFullError,
    SchedulerUnreachableError,
    Submission,
    SubmitRejectedError,
    TooBigError,
)
from benchyard.providers.front_end import CommandResult
from benchyard.providers.oar.scheduler import Oar

KADEPLOY = Path(__file__).parents[1] / "fakes/kadeploy"
# 2026-12-25 05:21:57 UTC, 100 s into the recorded job 13.
NOW = 1798176117
ACCEPTED = CommandResult(0, "OAR_JOB_ID=7\n", "")
NOT_ENOUGH = CommandResult(8, "OAR_JOB_ID=-5\n", "There are not enough resources for your request\n")


class Front:
    """Gives each program's answers in order, and then the last again. Other programs really run."""

    host, user = "front", "bob"

    def __init__(self, now=NOW, zone="+0000\n", **answers):
        answers = {"oardel": CommandResult(0, "", ""), **answers}
        self.answers = {name: each if isinstance(each, list) else [each] for name, each in answers.items()}
        self.time, self.calls, self.environment = CommandResult(0, f"{now} {zone}", ""), [], dict(os.environ)

    async def run(self, argv, *, stdin="", env=None, folder=None, timeout_s=60):
        if argv[-1].startswith("date "):
            return self.time
        self.calls.append(argv)
        if not argv[0].startswith("oar"):
            done = subprocess.run(argv, input=stdin, capture_output=True, text=True, cwd=folder)
            return CommandResult(done.returncode, done.stdout, done.stderr)
        answers = self.answers[argv[0]]
        answer = answers.pop(0) if len(answers) > 1 else answers[0]
        return answer if isinstance(answer, CommandResult) else CommandResult(0, json.dumps(answer), "")

    async def read(self, paths):
        return read_tails(paths, 1 << 20)

    async def fetch(self, url, timeout_s):
        return fetch(url, timeout_s)

    def submitted(self, option):
        return [value(argv, option) for argv in self.calls if argv[0] == "oarsub"]


def value(argv, option):
    return argv[argv.index(option) + 1] if option in argv else None


def oar(**settings):
    return Oar(Site("g5k", "oar", **settings))


def submission(count=1, folder="/w", **request):
    return Submission("by-1", JobRequest(**request), "/w/a job.sh", folder, count)


def submit(shell, scheduler=None, **request):
    return asyncio.run((scheduler or oar()).submit(shell, submission(**request), {}))


@pytest.fixture
def recorded(shared_data):
    def read(name, command=""):
        """A JSON file, or from a transcript the answer to the first command that has these words."""
        text = (shared_data / "schedulers/oar" / name).read_text()
        if name.endswith(".json"):
            return json.loads(text)
        _, *lines, status = next(each for each in text.split("\n\n$") if command in each).strip().splitlines()
        stderr = [line.removeprefix("[stderr]") for line in lines if line.startswith("[stderr]")]
        stdout = [line for line in lines if not line.startswith("[stderr]")]
        return CommandResult(int(status[6:-1]), "\n".join(stdout), "\n".join(stderr))

    return read


@pytest.mark.parametrize(
    ("request_", "wanted", "where"),
    [
        ({"ranks": 8, "nodes": 2}, "host=2", None),
        ({"cpus": 4, "walltime_s": 240}, "host=1/core=4,walltime=0:04:00", None),
        ({"cpus": 4, "gpus": 2, "walltime_s": 3 * 86400 + 0.5}, "host=1/gpu=2,walltime=72:00:01", None),
        ({"cpus": 4, "gpus": 2, "exclusive": True}, "host=1", "gpu_count>=2"),
        ({"memory_bytes": 2**30 + 1}, "host=1", "memnode>=1025"),
        ({"licences": (("vcs", 2),), "options": ("-pa=1",)}, "{a=1}/host=1+{type='vcs'}/resource_id=2", None),
    ],
)
def test_a_request_becomes_resources(request_, wanted, where):
    argv = oar().command(submission(**request_))
    assert (value(argv, "-l"), value(argv, "-p")) == (wanted, where)


def test_the_sites_conditions_and_the_users_all_hold():
    options = ("-p", "a=1 OR b=2", "-t", "exotic", "--property=c=3")
    scheduler = oar(cluster="gros", properties="d=4", deploy=Deploy("x"), start="2027-01-05 19:00:00")
    assert scheduler.command(submission(cpus=2, queue="q", account="my project", options=options)) == [
        *("oarsub", "--name", "by-1", "-d", "/w", "-O", "%jobid%.out", "-E", "%jobid%.out", "-l", "host=1"),
        *("-p", "(cluster='gros') AND (d=4) AND (a=1 OR b=2) AND (c=3)", "-q", "q", "--project", "my project"),
        *("-r", "2027-01-05 19:00:00", "-t", "deploy", "-t", "exotic", "exec '/w/a job.sh'"),
    ]


@pytest.mark.parametrize(
    ("request_", "words"),
    [
        ({"folder": "/it's"}, "`root`"),
        ({"folder": "/a$b"}, "`root`"),
        ({"account": "it's"}, "`account`"),
        ({"options": ("-l", "walltime=2")}, "alternative"),
        ({"options": ("--name=mine",)}, "found again"),
        ({"options": ("--array", "4")}, "makes the arrays"),
        ({"options": ("-I",)}, "run a script"),
    ],
)
def test_what_oar_would_accept_and_get_wrong_is_refused(request_, words):
    with pytest.raises(SubmitRejectedError, match=words):
        submit(Front(), **request_)


def test_an_array_gives_an_id_for_each_element(recorded):
    shell = Front(oarsub=recorded("oarsub.txt", "--array 3"))
    assert submit(shell, count=3) == ["5", "6", "7"]
    assert shell.submitted("--array") == ["3"]


@pytest.mark.parametrize(
    ("name", "command", "kind", "words", "deleted"),
    [
        ("error_bad_queue.txt", "", SubmitRejectedError, "The queue nope does not exist", []),
        ("error_bad_request.txt", "nope=", SubmitRejectedError, 'column "nope" does not exist', []),
        ("error_bad_request.txt", "-t nope", SubmitRejectedError, "unknown job type", []),
        ("error_bad_request.txt", "2020", SubmitRejectedError, "Reservation too old", ["22"]),
        ("error_reservation_conflict.txt", "", SubmitRejectedError, "could run at 2026-12-25 06:30:29", ["16"]),
        ("error_too_many_nodes.txt", "", TooBigError, "not enough resources", []),
    ],
)
def test_a_refusal_has_oars_words_and_leaves_no_job(recorded, name, command, kind, words, deleted):
    shell = Front(oarsub=recorded(name, command))
    with pytest.raises(kind, match=words):
        submit(shell, nodes=4)
    assert [argv[1] for argv in shell.calls if argv[0] == "oardel"] == deleted


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (CommandResult(None, "", ""), SchedulerUnreachableError),
        (CommandResult(0, "Welcome\n", ""), SchedulerUnreachableError),
        (
            CommandResult(9, "OAR_JOB_ID=7\n", "[ERROR] Cannot connect to executor front:6666. Job is killed."),
            SchedulerUnreachableError,
        ),
        (CommandResult(254, "", "Error: you cannot have more than 2 waiting advance reservations."), QueueFullError),
        (CommandResult(254, "", "[ADMISSION RULE] Too many jobs are waiting"), QueueFullError),
        (CommandResult(254, "", "[ADMISSION RULE] An array cannot have more than 100 jobs"), ArrayLimitError),
        (CommandResult(0, "OAR_JOB_ID=7\nAdvance reservation is REJECTED.\n", ""), SubmitRejectedError),
    ],
)
def test_refusals_are_told_apart(answer, kind):
    with pytest.raises(kind):
        submit(Front(oarsub=answer))


@pytest.mark.parametrize(("matching", "kind"), [({}, SubmitRejectedError), ({"1": {"state": "Alive"}}, TooBigError)])
def test_a_cluster_with_no_hosts_is_not_blamed_on_the_jobs_size(matching, kind):
    with pytest.raises(kind):
        submit(Front(oarsub=NOT_ENOUGH, oarnodes=matching), oar(cluster="z"), nodes=4)


def test_memory_is_left_out_where_the_site_has_no_such_property(caplog):
    unknown = CommandResult(8, "OAR_JOB_ID=-5\n", 'Bad resource request (ERROR:  column "memnode" does not exist')
    shell, scheduler = Front(oarsub=[unknown, ACCEPTED]), oar()
    assert [submit(shell, scheduler, memory_bytes=2**20) for _ in range(2)] == [["7"], ["7"]]
    assert shell.submitted("-p") == ["memnode>=1", None, None]
    assert caplog.text.count("no property memnode") == 1


@pytest.mark.parametrize(
    ("name", "state", "verdict", "reason"),
    [
        ("terminated_ok", "ended", "done", "exit code 0"),
        ("terminated_exit3", "ended", "failed", "exit code 3"),
        ("error_bad_directory", "ended", "failed", "WORKING_DIRECTORY: Cannot go into the working directory /no/such"),
        ("error_besteffort_killed", "ended", "preempted", "BESTEFFORT_KILL"),
        ("error_walltime", "ended", "timeout", "WALLTIME"),
        # Its wall time had been extended, which is a WALLTIME event too.
        ("error_deleted", "ended", "cancelled", "FRAG_JOB_REQUEST: User bob"),
        ("error_deleted_after_node_crash", "ended", "node", "EXTERMINATE_JOB"),
        ("hold", "waiting", "unknown", "Hold"),
        ("waiting", "waiting", "unknown", "Waiting, scheduled to start at 2026-12-25 07:30:29"),
        ("waiting_reservation", "waiting", "unknown", "Waiting, scheduled to start at 2026-12-25 07:20:23"),
    ],
)
def test_a_jobs_record_says_how_it_stands(recorded, name, state, verdict, reason):
    record = recorded(f"oarstat_full_{name}.json")
    (job,) = asyncio.run(oar().look_up(Front(zone="+0100\n", oarstat=record), record))
    assert (job.state, job.verdict, job.reason[: len(reason)]) == (state, verdict, reason)


def test_a_poll_is_one_query_and_goes_by_the_clusters_clock(recorded):
    shell = Front(oarstat=recorded("oarstat_full_running.json") | recorded("oarstat_full_hold.json"))
    (job,) = asyncio.run(oar().poll(shell, "norm"))
    assert (job.id, job.state, job.hosts, job.left_s) == (
        "13",
        "running",
        ("node1", "node2"),
        pytest.approx(500, abs=3),
    )
    assert len(shell.calls) == 1


def test_oar_3_is_asked_for_hosts_and_events_apart():
    common = {"name": "by-1", "start_time": NOW - 100, "message": "R=8,W=0:10:0,J=B", "exit_code": None}
    jobs = {"1": {"id": 1, "state": "Running", **common}, "2": {"id": 2, "state": "Error", **common}}
    resources = {"1": [{"network_address": "a"}, {"network_address": "a"}, {"network_address": "b"}]}
    events = {"2": [{"type": "BESTEFFORT_KILL", "description": "kill the besteffort job 2"}]}
    running, ended = asyncio.run(oar().poll(Front(oarstat=[jobs, resources, events]), "by-"))
    assert (running.hosts, running.left_s, ended.verdict) == (("a", "b"), pytest.approx(500, abs=3), "preempted")


def test_no_output_is_no_jobs(recorded):
    assert asyncio.run(oar().poll(Front(oarstat=recorded("oarstat_no_jobs.txt")), "by-")) == []
    assert asyncio.run(oar().look_up(Front(), ["7_1", "9" * 12])) == []


@pytest.mark.parametrize(
    "answer",
    [
        CommandResult(None, "", ""),
        CommandResult(255, "", "DB connection error, exiting."),
        CommandResult(0, "", "DBD::Pg::st execute failed: server closed the connection unexpectedly"),
        CommandResult(0, '{\n "13" : {', ""),
        CommandResult(0, "Job id    S User\n", ""),
        {"13": "Running"},
    ],
)
def test_a_broken_answer_is_not_an_empty_queue(answer):
    with pytest.raises(SchedulerUnreachableError):
        asyncio.run(oar().poll(Front(oarstat=answer), "by-"))


def test_cancelling_an_unknown_job_is_fine_but_silence_is_not(recorded):
    shell = Front(oardel=[recorded("error_unknown_job.txt", "oardel"), CommandResult(None, "", "")])
    asyncio.run(oar().cancel(shell, ["999999"]))
    with pytest.raises(SchedulerUnreachableError):
        asyncio.run(oar().cancel(shell, ["999999"]))


def test_oar_3_s_account_of_a_deletion_is_no_complaint():
    """The words are those of its source, oar/cli/oardel.py."""
    said = (
        "Deleting the job = 7 ...\n#WARNING: Cannot frag 7 ; This job was already killed.\n"
        "Deleting the job = 8 ...\n#WARNING: Cannot frag 8 ; Job does not exist.\nDeleting the job = 9 ...\n\n"
    )
    answers = [
        CommandResult(15, "", f"{said}The job(s) ['9']  will be deleted in the near future.\n"),
        CommandResult(15, "", f"{said}#ERROR: Unable to notify Almighty\n"),
    ]
    shell = Front(oardel=answers)
    asyncio.run(oar().cancel(shell, ["7", "8", "9"]))
    with pytest.raises(SchedulerUnreachableError, match="Unable to notify"):
        asyncio.run(oar().cancel(shell, ["7", "8", "9"]))


def test_a_job_names_its_own_host_first(tmp_path):
    own = os.uname().nodename.split(".")[0] + ".site.invalid"
    (tmp_path / "nodes").write_text(f"0\n{own}\n{own}\n")
    script, environment = f'echo "{Oar.inside.cpus}" "{Oar.inside.hosts}"', {"OAR_NODEFILE": tmp_path / "nodes"}
    said = subprocess.check_output(["sh", "-c", script], env=environment, text=True)
    assert list(dict.fromkeys(said.split())) == ["2", own, "0"]


@pytest.mark.parametrize(("start", "date"), [("2026-12-25 06:30:00",) * 2, ("2026-12-25 06:00:00", None)])
def test_a_date_is_in_the_clusters_time_and_once_passed_means_now(start, date):
    shell = Front(zone="+0100\n/usr/share/zoneinfo/Europe/Paris\n", oarsub=ACCEPTED)
    submit(shell, oar(start=start))
    assert shell.submitted("-r") == [date]


def hosts(count, **changes):
    """What oarnodes says."""
    plain = {f"n{n}": {"network_address": f"n{n}", "state": "Alive"} for n in range(1, count + 1)}
    return {name: {**resource, **changes.get(name, {})} for name, resource in plain.items()}


def chart(*jobs):
    keys = ("network_address", "start_time", "walltime", "queue_name")
    listed = {str(id): {"state": "Running", **dict(zip(keys, job, strict=True))} for id, job in enumerate(jobs)}
    return {"resources": [], "jobs": listed}


@pytest.mark.parametrize(("besteffort", "wanted"), [(False, "host=3"), (True, "host=2")])
def test_best_effort_jobs_give_way_except_to_each_other(besteffort, wanted):
    asleep = {"state": "Absent", "available_upto": 2**31 - 1}
    nodes = hosts(7, n4={"state": "Suspected"}, n5=asleep, n6={"exotic": "YES"}, n7={"drain": "YES"})
    jobs = chart((["n1"], NOW + 600, 60, "default"), (["n2"], NOW, 600, "besteffort"))
    shell = Front(oarnodes=nodes, oarstat=jobs, oarsub=ACCEPTED)
    submit(shell, oar(besteffort=besteffort), most_nodes=9)
    assert (shell.submitted("-l"), shell.submitted("-r")) == ([wanted], [None])


def test_a_search_follows_the_date_that_oar_offers(recorded, caplog):
    caplog.set_level(logging.INFO)
    answers = [recorded("error_reservation_conflict.txt"), recorded("oarsub.txt", "-n later")]
    shell = Front(oarnodes=hosts(4), oarstat=chart((["n1"], NOW - 117, 600, "default")), oarsub=answers)
    assert submit(shell, oar(start="first"), nodes=4) == ["15"]
    assert shell.submitted("-r") == ["2026-12-25 05:32:00", "2026-12-25 06:30:29"]
    assert ["oardel", "16"] in shell.calls
    assert "taking 4 of 4 nodes, from 2026-12-25 06:30:29" in caplog.text


def test_a_search_that_oar_keeps_refusing_comes_back_later(recorded):
    shell = Front(oarnodes=hosts(4), oarstat=chart(), oarsub=recorded("error_reservation_conflict.txt"))
    with pytest.raises(QueueFullError, match="could run at"):
        submit(shell, oar(start="first"), most_nodes=4)
    assert shell.submitted("-l")[:3] == ["host=4", "host=2", "host=1"]


def test_off_hours_give_a_job_a_known_end():
    monday_noon = NOW - 19317 + 3 * 86400 + 12 * 3600
    shell = Front(monday_noon, oarnodes=hosts(1), oarstat=chart(), oarsub=ACCEPTED)
    submit(shell, oar(off_hours=True))
    assert (shell.submitted("-r"), shell.submitted("-l")) == (["2026-12-28 18:00:00"], ["host=1,walltime=1:00:00"])


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    yield (api := Api())
    api.close()


def test_the_api_gives_the_planning(api):
    now, gros = int(time.time()), api.add("gros", 6)
    api.add("grue", 2), api.add("rare", 3, exotic=True)
    api.page = 2
    api.occupy(gros[:1], now - 60, 600), api.occupy(gros[1:2], now + 600, 60)
    api.occupy(gros[2:3], now - 60, 600, "besteffort")
    api.nodes[gros[3]]["hard"], api.nodes[gros[4]]["hard"] = "dead", "standby"
    shell = Front(now, oarsub=ACCEPTED, oarnodes={"1": {"network_address": gros[5], "state": "Alive"}})
    submit(shell, oar(api=api.url), most_nodes=99)
    submit(shell, oar(api=api.url), most_nodes=99, options=("-t", "exotic"))
    submit(shell, oar(api=api.url, cluster="gros"), most_nodes=99)
    submit(shell, oar(api=api.url, properties="a=1"), most_nodes=99)
    assert shell.submitted("-l") == ["host=5", "host=8", "host=3", "host=1"]


@pytest.mark.parametrize(
    ("failures", "kind", "words"),
    [
        ([], SubmitRejectedError, "HTTP 404: Cannot find resource.*`cluster`"),
        ([(401, "Authorization Required")], SubmitRejectedError, "`login`"),
        ([(503, "Service Unavailable")], SchedulerUnreachableError, "Service Unavailable"),
        ([(200, "<html>")], SchedulerUnreachableError, "cannot be read"),
    ],
)
def test_an_api_that_fails_submits_nothing(api, failures, kind, words):
    api.failures = list(failures)
    with pytest.raises(kind, match=words):
        submit(Front(), oar(api=api.url, cluster="nope"), most_nodes=2)


class Kadeploy:
    def __init__(self, state):
        self.state = state

    def deploy(self, image="debian12-nfs", faults=None, **settings):
        (self.state / "faults.json").write_text(json.dumps(faults or {}))
        job = Job("7", "by-1", "running", hosts=("a", "b", "c", "d"))
        return "".join(asyncio.run(oar(deploy=Deploy(image, **settings)).deploy(Front(), job)))

    def calls(self):
        return ["".join(json.loads(line)["nodes"]) for line in (self.state / "calls.jsonl").read_text().splitlines()]


@pytest.fixture
def kadeploy(tmp_path, monkeypatch):
    monkeypatch.setenv("FAKE_KADEPLOY", str(tmp_path))
    monkeypatch.setenv("PATH", f"{KADEPLOY}:{KADEPLOY / 'no-root'}:{os.defpath}:{os.environ['PATH']}")
    return Kadeploy(tmp_path)


def test_only_failed_nodes_are_deployed_again(kadeploy, caplog):
    assert kadeploy.deploy(faults={"b": ["ko"] * 3, "c": ["lost"], "d": ["mute", "ko"]}) == "acd"
    assert kadeploy.calls() == ["abcd", "bcd", "bd"]
    assert "going on without b (Reboot timed out)" in caplog.text


@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="ssh-keygen is not installed")
def test_deployed_nodes_get_each_other_s_public_keys_once_and_keep_the_user_s(kadeploy, caplog):
    kadeploy.deploy(faults={"d": ["ko"]}, tries=1)
    homes = [kadeploy.state / "nodes" / node / ".ssh" for node in "abcd"]
    (homes[0] / "authorized_keys").write_text("mine, with no line end")
    kadeploy.deploy()
    kadeploy.deploy()
    keys = [(home / "benchyard.pub").read_text().strip() for home in homes]
    assert (homes[0] / "authorized_keys").read_text().splitlines() == ["mine, with no line end", *keys]
    assert (homes[1] / "authorized_keys").read_text().splitlines() == keys and len(set(keys)) == 4
    assert (homes[1] / "config").read_text().count("Host a b c d") == 1 and "not set up" not in caplog.text
    (homes[2] / "benchyard.pub").unlink()
    assert kadeploy.deploy() == "abcd" and "is not set up on c: cat: " in caplog.text


def test_nodes_that_have_the_image_are_skipped_until_it_changes(kadeploy, tmp_path):
    (image := tmp_path / "image.yaml").write_text("version: 1")
    assert kadeploy.deploy(str(image), {"b": ["ko"]}, tries=1) == "acd"
    assert kadeploy.deploy(str(image)) == kadeploy.deploy(str(image)) == "abcd"
    image.write_text("version: 2")
    kadeploy.deploy(str(image))
    assert kadeploy.calls() == ["abcd", "b", "abcd"]
    enter = oar(deploy=Deploy("x")).enter(Job("7", "by-1", "running"), "b", {})
    assert subprocess.check_output([*enter, "sh"], input="cat deployed", text=True) == f"{image}\n"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (
            {"faults": {"a": ["mute"]}, "tries": 1, "min_nodes": 4},
            "3 of 4 nodes.*" + re.escape("a (ssh as root fails)"),
        ),
        ({"faults": {"refuse": "You do not have sufficient rights"}}, "sufficient rights"),
        ({"image": "nope"}, "nope does not exist"),
        ({"options": ["--nope"]}, "--nope"),
    ],
)
def test_a_deployment_that_cannot_serve_is_an_error(kadeploy, settings, words):
    with pytest.raises(SubmitRejectedError, match=words):
        kadeploy.deploy(**settings)
