"""OAR's commands and answers, and the Grid'5000 API, without root. The real OAR is in lab/."""

import asyncio
import json
import logging
import os
import subprocess
import time

import pytest
from support.fake_grid5000 import Api
from support.front_ends import submit_command
from support.oar_replies import (
    ACCEPTED,
    NOT_ENOUGH,
    NOW,
    chart,
    hosts,
    oar,
    oar_front,
    submission,
    submit,
    submitted,
    value,
)

from benchyard.providers.base import (
    ArrayLimitError,
    QueueFullError,
    SchedulerUnreachableError,
    SubmitRejectedError,
    TooBigError,
)
from benchyard.providers.front_end import CommandResult
from benchyard.providers.grid5000.kadeploy import Deploy
from benchyard.providers.oar.scheduler import Oar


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
    argv = submit_command(oar(), submission(**request_)).argv
    assert (value(argv, "-l"), value(argv, "-p")) == (wanted, where)


def test_the_sites_conditions_and_the_users_all_hold():
    options = ("-p", "a=1 OR b=2", "-t", "exotic", "--property=c=3")
    scheduler = oar(cluster="gros", properties="d=4", deploy=Deploy("x"), start="2027-01-05 19:00:00")
    assert submit_command(scheduler, submission(cpus=2, queue="q", account="my project", options=options)).argv == [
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
        submit(oar_front(), **request_)


def test_an_array_gives_an_id_for_each_element(recorded):
    front = oar_front(oarsub=recorded("oarsub.txt", "--array 3"))
    assert submit(front, count=3) == ["5", "6", "7"]
    assert submitted(front, "--array") == ["3"]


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
    front = oar_front(oarsub=recorded(name, command))
    with pytest.raises(kind, match=words):
        submit(front, nodes=4)
    assert [argv[1] for argv in front.calls if argv[0] == "oardel"] == deleted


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
        submit(oar_front(oarsub=answer))


@pytest.mark.parametrize(("matching", "kind"), [({}, SubmitRejectedError), ({"1": {"state": "Alive"}}, TooBigError)])
def test_a_cluster_with_no_hosts_is_not_blamed_on_the_jobs_size(matching, kind):
    with pytest.raises(kind):
        submit(oar_front(oarsub=NOT_ENOUGH, oarnodes=matching), oar(cluster="z"), nodes=4)


def test_memory_is_left_out_where_the_site_has_no_such_property(caplog):
    unknown = CommandResult(8, "OAR_JOB_ID=-5\n", 'Bad resource request (ERROR:  column "memnode" does not exist')
    front = oar_front(oarsub=[unknown, ACCEPTED])
    scheduler = oar()
    assert [submit(front, scheduler, memory_bytes=2**20) for _ in range(2)] == [["7"], ["7"]]
    assert submitted(front, "-p") == ["memnode>=1", None, None]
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
    (job,) = asyncio.run(oar().poll(oar_front(zone="+0100\n", oarstat=record), None, record))
    assert (job.state, job.verdict, job.reason[: len(reason)]) == (state, verdict, reason)


def test_a_poll_is_one_query_and_goes_by_the_clusters_clock(recorded):
    front = oar_front(oarstat=recorded("oarstat_full_running.json") | recorded("oarstat_full_hold.json"))
    (job,) = asyncio.run(oar().poll(front, "norm"))
    assert (job.id, job.state, job.hosts, job.left_s) == (
        "13",
        "running",
        ("node1", "node2"),
        pytest.approx(500, abs=3),
    )
    assert [argv[0] for argv in front.calls].count("oarstat") == 1


def test_oar_3_is_asked_for_hosts_and_events_apart():
    common = {"name": "by-1", "start_time": NOW - 100, "message": "R=8,W=0:10:0,J=B", "exit_code": None}
    jobs = {"1": {"id": 1, "state": "Running", **common}, "2": {"id": 2, "state": "Error", **common}}
    resources = {"1": [{"network_address": "a"}, {"network_address": "a"}, {"network_address": "b"}]}
    events = {"2": [{"type": "BESTEFFORT_KILL", "description": "kill the besteffort job 2"}]}
    running, ended = asyncio.run(oar().poll(oar_front(oarstat=[jobs, resources, events]), "by-"))
    assert (running.hosts, running.left_s, ended.verdict) == (("a", "b"), pytest.approx(500, abs=3), "preempted")


def test_no_output_is_no_jobs(recorded):
    assert asyncio.run(oar().poll(oar_front(oarstat=recorded("oarstat_no_jobs.txt")), "by-")) == []
    assert asyncio.run(oar().poll(oar_front(), None, ["7_1", "9" * 12])) == []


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
        asyncio.run(oar().poll(oar_front(oarstat=answer), "by-"))


def test_cancelling_an_unknown_job_is_fine_but_silence_is_not(recorded):
    front = oar_front(oardel=[recorded("error_unknown_job.txt", "oardel"), CommandResult(None, "", "")])
    asyncio.run(oar().cancel(front, ["999999"]))
    with pytest.raises(SchedulerUnreachableError):
        asyncio.run(oar().cancel(front, ["999999"]))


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
    front = oar_front(oardel=answers)
    asyncio.run(oar().cancel(front, ["7", "8", "9"]))
    with pytest.raises(SchedulerUnreachableError, match="Unable to notify"):
        asyncio.run(oar().cancel(front, ["7", "8", "9"]))


def test_a_job_names_its_own_host_first(tmp_path):
    own = os.uname().nodename.split(".")[0] + ".site.invalid"
    (tmp_path / "nodes").write_text(f"0\n{own}\n{own}\n")
    script = f'echo "{Oar.job_environment.cpus}" "{Oar.job_environment.hosts}"'
    environment = {"OAR_NODEFILE": tmp_path / "nodes"}
    said = subprocess.check_output(["sh", "-c", script], env=environment, text=True)
    assert list(dict.fromkeys(said.split())) == ["2", own, "0"]


@pytest.mark.parametrize(("start", "date"), [("2026-12-25 06:30:00",) * 2, ("2026-12-25 06:00:00", None)])
def test_a_date_is_in_the_clusters_time_and_once_passed_means_now(start, date):
    front = oar_front(zone="+0100\n/usr/share/zoneinfo/Europe/Paris\n", oarsub=ACCEPTED)
    submit(front, oar(start=start))
    assert submitted(front, "-r") == [date]


@pytest.mark.parametrize(("besteffort", "wanted"), [(False, "host=3"), (True, "host=2")])
def test_best_effort_jobs_give_way_except_to_each_other(besteffort, wanted):
    asleep = {"state": "Absent", "available_upto": 2**31 - 1}
    nodes = hosts(7, n4={"state": "Suspected"}, n5=asleep, n6={"exotic": "YES"}, n7={"drain": "YES"})
    jobs = chart((["n1"], NOW + 600, 60, "default"), (["n2"], NOW, 600, "besteffort"))
    front = oar_front(oarnodes=nodes, oarstat=jobs, oarsub=ACCEPTED)
    submit(front, oar(besteffort=besteffort), most_nodes=9)
    assert (submitted(front, "-l"), submitted(front, "-r")) == ([wanted], [None])


def test_a_search_follows_the_date_that_oar_offers(recorded, caplog):
    caplog.set_level(logging.INFO)
    answers = [recorded("error_reservation_conflict.txt"), recorded("oarsub.txt", "-n later")]
    front = oar_front(oarnodes=hosts(4), oarstat=chart((["n1"], NOW - 117, 600, "default")), oarsub=answers)
    assert submit(front, oar(start="first"), nodes=4) == ["15"]
    assert submitted(front, "-r") == ["2026-12-25 05:32:00", "2026-12-25 06:30:29"]
    assert ["oardel", "16"] in front.calls
    assert "taking 4 of 4 nodes, from 2026-12-25 06:30:29" in caplog.text


def test_a_search_that_oar_keeps_refusing_comes_back_later(recorded):
    front = oar_front(oarnodes=hosts(4), oarstat=chart(), oarsub=recorded("error_reservation_conflict.txt"))
    with pytest.raises(QueueFullError, match="could run at"):
        submit(front, oar(start="first"), most_nodes=4)
    assert submitted(front, "-l")[:3] == ["host=4", "host=2", "host=1"]


def test_off_hours_give_a_job_a_known_end():
    monday_noon = NOW - 19317 + 3 * 86400 + 12 * 3600
    front = oar_front(monday_noon, oarnodes=hosts(1), oarstat=chart(), oarsub=ACCEPTED)
    submit(front, oar(off_hours=True))
    assert (submitted(front, "-r"), submitted(front, "-l")) == (["2026-12-28 18:00:00"], ["host=1,walltime=1:00:00"])


@pytest.fixture
def api(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    yield (api := Api())
    api.close()


def test_the_api_gives_the_planning(api):
    now = int(time.time())
    gros = api.add("gros", 6)
    api.add("grue", 2)
    api.add("rare", 3, exotic=True)
    api.page = 2
    api.occupy(gros[:1], now - 60, 600)
    api.occupy(gros[1:2], now + 600, 60)
    api.occupy(gros[2:3], now - 60, 600, "besteffort")
    api.nodes[gros[3]]["hard"] = "dead"
    api.nodes[gros[4]]["hard"] = "standby"
    front = oar_front(now, oarsub=ACCEPTED, oarnodes={"1": {"network_address": gros[5], "state": "Alive"}})
    submit(front, oar(api=api.url), most_nodes=99)
    submit(front, oar(api=api.url), most_nodes=99, options=("-t", "exotic"))
    submit(front, oar(api=api.url, cluster="gros"), most_nodes=99)
    submit(front, oar(api=api.url, properties="a=1"), most_nodes=99)
    assert submitted(front, "-l") == ["host=5", "host=8", "host=3", "host=1"]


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
        submit(oar_front(), oar(api=api.url, cluster="nope"), most_nodes=2)
