"""The pure controller, driven through random events and deaths by a model of hosts."""

import random
from collections import Counter
from pathlib import Path

import msgspec
import pytest

from benchyard.analysis.data.view import ResultsView
from benchyard.control.controller import Controller
from benchyard.control.events import Finished, HostSize, HostsListed, Joined, Left, Paused, Send, Started, Write
from benchyard.control.runs import Run
from benchyard.model.plan import Adaptive, Need, Plan, Point, Resources, RunSettings, Task
from benchyard.model.records import Ended, Leased, Losses, Record, Released, Target
from benchyard.store.state import JournalState


def make_plan(chance):
    """Builds, the runs that need them, and a merge."""
    run_settings = [
        RunSettings(retries=chance.randrange(2)),
        RunSettings(
            chance.randint(1, 4),
            chance.randrange(2),
            chance.randrange(3),
            resources=Resources(gpus=chance.randrange(3)),
        ),
        RunSettings(resources=Resources(exclusive=True)),
    ]
    weight = chance.choice([None, 3])
    plan = Plan("p", chance.randrange(9), [Task("build"), Task("measure", weight=weight), Task("merge")], run_settings)
    builds = chance.randint(1, 3)
    plan.points.extend(Point(0, "s", (), f"build{n}", 0) for n in range(builds))
    plan.needs.extend(Need(0, (n,)) for n in range(builds))
    plan.points.extend(Point(1, "s", (), f"measure{n}", 1, (n % builds,)) for n in range(chance.randint(1, 6)))
    plan.needs.append(Need(1, tuple(range(builds, len(plan.points))), any=True))
    plan.points.append(Point(2, "s", (), "merge", 2, (builds,)))
    return plan


def make_adaptive_plan(chance):
    """Builds, and runs that need them and are repeated while they are noisy."""
    plan = make_plan(chance)
    plan.points.pop()
    plan.needs.pop()
    plan.run_settings[1] = msgspec.structs.replace(plan.run_settings[1], repeat=3, adaptive=Adaptive(12, 0.05))
    return plan


class Agent:
    """The model of one lease: its orders, and the log of their starts and ends."""

    def __init__(self, lease, machine):
        self.lease = lease
        self.machine = machine
        self.queue = []
        self.running = []
        self.log = []
        self.read = 0  # how many entries of the log the controller has been told
        self.alive = True
        self.attached = False


class World:
    """A controller, its journal and its agents, of which any may die. Each `step` is one random event."""

    def __init__(self, seed, make=make_plan):
        chance = random.Random(seed)
        self.chance = chance
        self.plan = make(chance)
        # Three failures in a row would have one tried again elsewhere, which `check_order` does not allow for.
        self.pass_rate = 0.95 if self.plan.run_settings[1].adaptive else 0.8
        self.size = HostSize(chance.randint(1, 3), 4, 2, 1)
        self.machines = [f"m{n}" for n in range(chance.randint(1, 3))]
        self.journal = []
        self.agents = {}
        self.completed = Counter()
        self.begun = set()
        self.faults = 12
        self.restart()

    @property
    def runs(self):
        journal_state = self.replay()
        return {
            run_id: (index, repeat)
            for index, point in enumerate(self.plan.points)
            for repeat, run_id in enumerate(journal_state.run_ids(self.plan, point), 1)
        }

    def replay(self):
        journal_state = JournalState()
        for line in self.journal:
            journal_state.apply(msgspec.json.decode(line, type=Record))
        return journal_state

    def restart(self):
        runs = [Run(run_id, *place) for run_id, place in self.runs.items()]
        self.controller = Controller(self.plan, self.replay(), runs)
        self.controller.handle(HostsListed("s", (self.size,) * len(self.machines)))
        for agent in self.agents.values():
            agent.read = 0
            agent.attached = False

    def perform(self, may_die=False):
        actions = self.controller.actions()
        # A death can come between any two records, and before or among the orders.
        dies = may_die and self.fault(0.03)
        if dies:
            actions = actions[: self.chance.randint(0, len(actions))]
        for action in actions:
            if isinstance(action, Write):
                self.journal.append(msgspec.json.encode(action.record))
            elif isinstance(action, Send):
                self.check_order(action)
                self.agents[action.attempt.leases[0]].queue.append(action)
        if dies:
            self.restart()

    def record(self, record):
        self.perform()
        self.controller.journal_state.apply(record)
        self.journal.append(msgspec.json.encode(record))

    def check_order(self, send):
        journal_state = self.controller.journal_state
        assert not journal_state.of(send.attempt.id).result, "a finished run was ordered again"
        for need in (self.plan.needs[index] for index in self.plan.points[send.point].needs):
            states = [journal_state.status(run_id) for run_id in self.plan.needed_ids(need)]
            assert set(states) <= ({"passed", "failed", "skipped"} if need.any else {"passed"})
            assert "passed" in states

    def fault(self, probability):
        struck = self.faults > 0 and self.chance.random() < probability
        if struck:
            self.faults -= 1
        return struck

    def work(self, agent):
        if agent.queue and len(agent.running) < self.size.slots and self.chance.random() < 0.7:
            send = agent.queue.pop(0)
            attempt = send.attempt.id, send.attempt.n
            if send.repeat:
                assert attempt not in self.begun, "an attempt's number was used twice"
                assert not any(other.attempt.id == attempt[0] for a in self.agents.values() for other in a.running)
            self.begun.add(attempt)
            agent.running.append(send)
            agent.log.append((send.attempt, None))
        elif agent.running:
            send = agent.running.pop(self.chance.randrange(len(agent.running)))
            status = "passed" if self.chance.random() < self.pass_rate else "failed"
            if status == "passed":
                self.completed[send.attempt.id] += 1
            agent.log.append((send.attempt, status))

    def report(self, agent):
        controller = self.controller
        for attempt, status in agent.log[agent.read :]:
            known = controller.attempt(attempt.id, attempt.n)
            if known and agent.lease in known.leases:
                outcome = status and Ended(attempt.id, attempt.n, status, "exit" if status == "failed" else None)
                if status == "passed":
                    outcome = msgspec.structs.replace(outcome, metrics={"wall_s": 1 + int(attempt.id, 16) % 8 / 100})
                controller.handle(
                    Finished(outcome, self.chance.choice([0.01, 5])) if status else Started(attempt.id, 1)
                )
        agent.read = len(agent.log)
        if not agent.alive:
            controller.handle(Paused(agent.lease))
            for attempt in controller.attempts(agent.lease):
                if controller.journal_state.has_begun(attempt.id):
                    controller.handle(Finished(Ended(attempt.id, attempt.n, "failed", "lost")))
            controller.handle(Left(agent.lease))
            self.record(Released(agent.lease))
            del self.agents[agent.lease]
        elif not agent.attached:
            agent.queue = []
            agent.attached = True
            held = [(send.attempt.id, send.attempt.n) for send in agent.running]
            controller.handle(Joined(agent.lease, "s", agent.machine, self.size, held))

    def step(self):
        machine = self.chance.choice(self.machines)
        agent = next((agent for agent in self.agents.values() if agent.machine == machine), None)
        if not agent:
            lease = f"lease{len(self.journal)}"
            self.record(Leased(lease, "s", Target("model", machine), {}))
            self.agents[lease] = Agent(lease, machine)
        elif self.fault(0.02):
            agent.alive = False
            agent.running = []
        elif self.fault(0.02):
            self.perform()
            agent.attached = False
            self.controller.handle(Paused(agent.lease))
        elif agent.alive and self.chance.random() < 0.6:
            self.work(agent)
        else:
            self.report(agent)
        self.perform(may_die=True)


def test_a_run_that_needs_an_absent_host_is_deferred_until_that_joins():
    plan = Plan("p", 0, [Task("t")], [RunSettings(2, resources=Resources(nodes=2)), RunSettings(2)])
    plan.points.extend([Point(0, "s", (), "large", 0), Point(0, "s", (), "small", 1)])
    runs = [Run(point.run_id(repeat), at, repeat) for at, point in enumerate(plan.points) for repeat in (1, 2)]
    controller = Controller(plan, JournalState(), runs)
    size = HostSize(1, 1, 0, 1)
    controller.handle(HostsListed("s", (size, size)))

    def points_run_after_joining(lease):
        controller.handle(Joined(lease, "s", lease, size))
        points = []
        while sends := [action for action in controller.actions() if isinstance(action, Send)]:
            for send in sends:
                points.append(send.point)
                controller.handle(Finished(Ended(send.attempt.id, send.attempt.n, "passed")))
        return points

    assert points_run_after_joining("a") == [1, 1]
    assert points_run_after_joining("b") == [0, 0]
    assert controller.done


@pytest.mark.parametrize("warmup", [0, 1])
def test_a_run_that_always_loses_its_host_fails_however_often_the_controller_restarts(warmup):
    plan = Plan("p", 0, [Task("t")], [RunSettings(warmup=warmup)], points=[Point(0, "s", (), "point", 0)])
    run_id = plan.points[0].run_id(1)
    size = HostSize(1, 1, 0, 1)
    journal = []
    losses = 0
    while losses < 20:
        journal_state = JournalState()
        for record in journal:
            journal_state.apply(record)
        if journal_state.of(run_id).result:
            break
        controller = Controller(plan, journal_state, [Run(run_id, 0, 1)])
        controller.handle(HostsListed("s", (size, size)))
        controller.handle(Joined("a", "s", "a", size))
        actions = controller.actions()
        (attempt,) = [action.attempt for action in actions if isinstance(action, Send)]
        controller.handle(Finished(Ended(attempt.id, attempt.n, "failed", "lost")))
        controller.handle(Left("a"))
        journal += [action.record for action in actions + controller.actions() if isinstance(action, Write)]
        losses += 1
    assert losses == 6
    assert journal_state.of(run_id).result.cause == "lost"


@pytest.mark.parametrize(
    ("first_seed", "make"), [(0, make_plan), (100, make_plan), (200, make_plan), (300, make_adaptive_plan)]
)
def test_whatever_dies_and_whenever_each_run_gets_exactly_one_result(first_seed, make):
    for seed in range(first_seed, first_seed + 100):
        world = World(seed, make)
        for _ in range(20_000):
            world.step()
            if world.controller.done:
                break
        assert world.controller.done, f"seed {seed} never ends"
        world.perform()
        journal_state = world.replay()
        runs = world.runs
        assert [
            run_id for *_, run_id in ResultsView(Path(), world.plan, journal_state, world.plan.points).runs()
        ] == list(runs), seed
        assert dict(journal_state.known_runs()) == dict(world.controller.journal_state.known_runs()), seed
        records = [msgspec.json.decode(line, type=Record) for line in world.journal]
        finals = Counter(record.id for record in records if isinstance(record, Ended) and not record.again)
        assert finals == dict.fromkeys(runs, 1), seed
        for run_id, (index, _) in runs.items():
            assert world.completed[run_id] == (journal_state.status(run_id) == "passed"), seed
            failures = sum(isinstance(r, Ended) and r.id == run_id and r.cause == "exit" for r in records)
            assert failures <= 1 + world.plan.run_settings[world.plan.points[index].run_settings].retries, seed
        shown = sum(map(Counter, world.controller.counts), Counter())
        assert shown == Counter(map(journal_state.status, runs)), seed


def test_a_loss_is_journalled_after_its_attempt_so_that_a_torn_journal_cannot_count_it_twice():
    plan = Plan("p", 0, [Task("t")], [RunSettings()])
    plan.points.append(Point(0, "s", (), "point", 0))
    size = HostSize(1, 1, 0, 1)
    controller = Controller(plan, JournalState(), [Run(plan.points[0].run_id(1), 0, 1)])
    controller.handle(HostsListed("s", (size,)))
    controller.handle(Joined("a", "s", "a", size))
    (attempt,) = [action.attempt for action in controller.actions() if isinstance(action, Send)]
    controller.handle(Finished(Ended(attempt.id, attempt.n, "failed", "lost")))
    written = [type(action.record) for action in controller.actions() if isinstance(action, Write)]
    assert written[:2] == [Ended, Losses]
