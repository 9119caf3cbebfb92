"""Which orders a batch job takes from its queue, with hosts that are only sockets."""

import json
import socket

import pytest

from benchyard.agent.batch.job_hosts import JobHost
from benchyard.agent.batch.log_writer import JobLogWriter
from benchyard.agent.batch.order_taker import OrderTaker, Standstill
from benchyard.agent.batch.standing_reader import StandingReader
from benchyard.agent.protocol import layout, order_queue, wire


class Job:
    """A job whose agents do nothing by themselves."""

    def __init__(self, folder, hosts, packed):
        self.folder = folder
        self.sockets = {name: socket.socketpair() for name in hosts}
        self.hosts = [JobHost(name, 0, wire.Channel(ends[0].fileno())) for name, ends in self.sockets.items()]
        size = {"slots": 1, "cpus": 2, "gpu_count": 0, "memory_bytes": 1 << 30, "job_gpus": 0}
        for host in self.hosts:
            host.on_configured({**size, "facts": {"hostname": host.name}, "ports": [20001, 20002]}, 0)
        config = {
            "packed": packed,
            "walltime_s": 1000,
            "slots": 1,
            "root": str(folder),
            "part_rules": [],
            "mpi_helpers": [],
        }
        self.log = JobLogWriter(str(folder / "log"), lost_after_s=60)
        config |= {"reserved": False, "idle_s": 5, "lost_after_s": 60}
        self.standing = StandingReader(str(folder / "lanes" / "queue"), config, None, "us 1")
        self.taker = OrderTaker(
            config, list(hosts), order_queue.QueueReader(str(folder), "us"), self.standing, self.log
        )

    def order(self, run_id, **keys):
        order = {"do": "run", "id": run_id, "n": 1, "dir": run_id, "claim": run_id, "nodes": 1, "kinds": ["p", "t"]}
        wire.append(str(self.folder / layout.ORDERS), wire.encode({**order, **keys}))

    def take(self):
        return self.taker.take_orders(self.hosts)

    def received(self, name):
        return wire.decode(self.sockets[name][1].recv(1 << 16))

    def owners(self, *claims):
        return order_queue.owners(str(self.folder), claims)

    def events(self):
        self.log.interrupt()  # so that no end is held back
        self.log.drain()
        return wire.decode((self.folder / "log").read_bytes())


@pytest.fixture
def job(tmp_path):
    (tmp_path / layout.CLAIMS).mkdir()
    made = []

    def make(hosts=("a",), packed=True):
        made.append(Job(tmp_path, hosts, packed))
        return made[-1]

    yield make
    for ends in made[0].sockets.values():
        for end in ends:
            end.close()


def ended(run_id, **keys):
    return {"is": "ended", "id": run_id, "n": 1, **keys}


def test_an_unpacked_job_takes_the_first_order_that_no_other_has(job, tmp_path):
    ours = job(hosts=("a", "b"), packed=False)
    for run_id in ("x", "y", "z"):
        ours.order(run_id)
    order_queue.claim(str(tmp_path), "x", "another")
    assert ours.take() is Standstill.TOOK_ITS_ONE
    assert ours.owners("x", "y", "z") == {"x": "another", "y": "us"}


def test_a_packed_job_claims_an_order_only_when_it_has_room(job):
    ours = job()
    ours.order("x")
    ours.order("y")
    assert ours.take() is Standstill.NO_ROOM
    assert ours.owners("x", "y") == {"x": "us"}
    ours.taker.on_event(ours.hosts[0], ended("x"))
    assert ours.take() is Standstill.NO_ORDERS
    assert ours.owners("y") == {"y": "us"}


def order_groups(ours, *run_ids):
    """Runs whose ids begin with the same letter share an instance of a service."""
    for run_id in run_ids:
        ours.order(run_id, takes=[0, 0, 0, True], service={"instance": run_id[0], "for_one_run": False})


def test_the_runs_of_a_service_stay_on_one_host_of_a_reservation_while_others_go_on(job):
    ours = job(hosts=("a", "b", "c"))
    order_groups(ours, "x1", "x2", "x3", "y1", "y2")
    ours.take()
    for host, run_id in [(1, "y1"), (0, "x1"), (1, "y2"), (0, "x2")]:
        ours.taker.on_event(ours.hosts[host], ended(run_id))
        ours.take()
    began = [(event["id"], *event["hosts"]) for event in ours.events() if event["is"] == "began"]
    assert began == [("x1", "a"), ("y1", "b"), ("y2", "b"), ("x2", "a"), ("x3", "a")]


def test_a_job_leaves_another_jobs_service_for_last_and_hides_none_of_its_orders_from_later_jobs(job, tmp_path):
    ours = job()
    order_groups(ours, "x1", "x2", "y1", "y2")
    order_queue.claim(str(tmp_path), "x1", "another")
    ours.take()
    ours.taker.move_bookmark_if_due()
    assert order_queue.QueueReader(str(tmp_path), "later").peek()["id"] == "x2"
    for run_id in ("y1", "y2"):
        ours.taker.on_event(ours.hosts[0], ended(run_id))
        ours.take()
    assert [event["id"] for event in ours.events() if event["is"] == "began"] == ["y1", "y2", "x2"]


def test_an_order_that_cannot_end_in_time_is_left_to_a_later_job(job):
    ours = job()
    ours.order("long", timeout=5000)
    ours.order("short", timeout=5)
    ours.take()
    assert ours.owners("long", "short") == {"short": "us"}


def test_an_order_that_is_too_large_is_reported_and_not_started(job):
    ours = job()
    ours.order("x", takes=[8, 0, 0, False])
    ours.take()
    assert ours.events() == [{"is": "unfit", "id": "x", "n": 1, "detail": "needs 8 CPUs, but the host has 2"}]


def test_a_job_that_has_lost_a_host_leaves_an_order_for_all_hosts_to_another(job):
    ours = job(hosts=("a", "b"))
    ours.order("x", nodes=2)
    ours.hosts.pop()
    assert ours.take() is Standstill.LACKS_LOST_HOSTS
    assert ours.owners("x") == {}


def test_the_hosts_of_one_attempt_get_ranks_and_one_port_and_give_one_end(job):
    ours = job(hosts=("a", "b"))
    ours.order("x", nodes=2)
    ours.take()
    orders = ours.received("a") + ours.received("b")
    assert [(order["rank"], order["hosts"], order["port"]) for order in orders] == [
        (0, ["a", "b"], 20001),
        (1, ["a", "b"], 20001),
    ]
    ours.taker.on_event(ours.hosts[1], ended("x", cause="exit"))
    assert ours.received("a") == [{"do": "cancel", "id": "x", "n": 1}]
    ours.taker.on_event(ours.hosts[0], ended("x", cause="cancelled"))
    assert [part["cause"] for part in ours.events()[-1]["parts"]] == ["cancelled", "exit"]


def test_a_warm_up_that_fails_is_reported_and_the_run_is_still_made(job):
    ours = job()
    ours.order("x", warmups=1, warmup={"do": "run", "dir": "warm"})
    ours.take()
    assert ours.received("a")[0]["dir"] == "warm"
    ours.taker.on_event(ours.hosts[0], ended("x", cause="exit", detail="exit code 1"))
    assert ours.received("a")[0]["dir"] == "x"
    ours.taker.on_event(ours.hosts[0], ended("x"))
    assert [event["is"] for event in ours.events()] == ["began", "cold", "ended"]


def test_an_attempt_that_a_job_has_made_from_a_standing_order_is_not_made_again_from_the_queue(job, tmp_path):
    ours = job()
    (tmp_path / layout.ATTEMPTS).mkdir()
    tracking = {"depth": 0, "pass_patterns": [], "fail_patterns": []}
    order = {"do": "run", "id": "x", "n": 1, "dir": "x.1", "nodes": 1, "kinds": ["p", "t"], "tracking": tracking}
    run = {"queue": "queue", "order": order, "is_queued": False, "first": 1, "retries": 0, "losses": 0, "needs": []}
    (tmp_path / layout.STANDING_ORDERS).write_text(
        json.dumps({"version": 1, "unattended": True, "needs": [], "runs": [run]})
    )
    ours.standing.reload()
    ours.take()
    ours.taker.on_event(ours.hosts[0], ended("x"))
    ours.order("x", tracking=tracking)
    assert ours.take() is Standstill.NO_ORDERS
    assert [event["is"] for event in ours.events()] == ["began", "ended"]
