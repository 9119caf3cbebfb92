"""Policies and placements do what their names promise."""

import csv
import random
from collections import Counter, defaultdict

import pytest

from benchyard.traces.cluster import Cluster, Node
from benchyard.traces.formats.detection import read
from benchyard.traces.model import TraceJob, gather
from benchyard.traces.simulator.placements import PLACEMENTS, bits
from benchyard.traces.simulator.policies.names import POLICIES
from benchyard.traces.simulator.simulation import Simulation
from benchyard.traces.simulator.state import SimulationSettings

TWO_NODES = (Node(4, gpu_memory_gb=16),) * 2


def simulate(jobs, policy="fifo", placement="count", nodes=TWO_NODES, **settings):
    """Jobs are (submit, duration, size, ...)."""
    trace = gather([TraceJob(str(at), *job) for at, job in enumerate(jobs)], "gpu", "t")
    return Simulation(trace, Cluster(nodes, "gpu"), SimulationSettings(policy, placement, **settings)).run()


def random_jobs(seed, count, fractions=False):
    chance = random.Random(seed)

    def draw(low, high):
        return round(chance.uniform(low, high), 3) if fractions else chance.randint(low, high)

    jobs = []
    for _ in range(count):
        submit_s = draw(0, 4 * count)
        duration_s = draw(1, 60)
        if fractions and chance.random() <= 0.1:
            duration_s = 0
        jobs.append((submit_s, duration_s, chance.choice([1, 1, 2, 3, 4, 5, 8]), draw(1, 90)))
    return sorted(jobs, key=lambda job: job[0])


def periods(outcome):
    """Start, end, job and devices."""
    ends = defaultdict(list)
    for at in range(0, len(outcome.periods), 3):
        ends[int(outcome.periods[at + 2])].append(outcome.periods[at + 1])
    assert len(outcome.earliest_starts) == sum(map(len, ends.values()))
    return [
        (start, ends[job].pop(0), job, [(node, bit) for node, mask in spot.items() for bit in bits(mask)])
        for start, job, spot in outcome.earliest_starts
    ]


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_every_exact_run_of_tiresias_is_reproduced(shared_data, tmp_path):
    folder = shared_data / "tiresias"
    runs = [run for run in table(folder / "oracle/summary.csv") if run["use"] == "exact"]
    assert len(runs) == 12
    for run in runs:
        limits = tuple(map(int, run["queue_limits"].split())) or SimulationSettings.queue_limits
        cluster = Cluster((Node(4),) * int(run["nodes"]), "gpu")
        settings = SimulationSettings(run["schedule"], run["scheme"], queue_limits=limits)
        Simulation(read(folder / "60_job.csv"), cluster, settings).run(tmp_path)
        ours, theirs = (
            {row["job_id"]: (row["start_time"], row["end_time"], row["preempt"]) for row in table(logs / "job.csv")}
            for logs in (tmp_path, folder / "oracle" / run["run"])
        )
        assert len(ours) == 60 and ours == theirs, run["run"]


def test_easy_is_as_close_to_batsim_as_the_textbook_algorithm(shared_data):
    trace = read(shared_data / "traces/batsim/medium_late.json")
    outcome = Simulation(trace, Cluster((Node(cpus=1),) * 32, "cpu"), SimulationSettings("easy")).run()
    rows = table(shared_data / "traces/batsim/medium_late_easy_out_jobs.csv")
    theirs = {row["job_id"]: float(row["starting_time"]) for row in rows}
    assert (
        sum(abs(theirs[job.id] - start) < 1e-5 for job, start in zip(trace.jobs, outcome.start_s, strict=True)) >= 723
    )
    assert 8.68 <= outcome.figures()["mean_wait_s"] <= 9.52


@pytest.mark.parametrize("placement", PLACEMENTS)
@pytest.mark.parametrize("policy", [*POLICIES, "dlas-gpu-1"])
def test_capacity_holds_and_each_job_gets_its_duration_after_it_arrives(policy, placement):
    nodes = (*[Node(4, gpu_memory_gb=16)] * 2, *[Node(2, gpu_memory_gb=16, switch=1)] * 2)
    for seed, cost in ((f"{policy}{placement}", 0), (f"{placement}{policy}", 3)):
        jobs = random_jobs(seed, 25, fractions=not cost)
        if placement == "pack":  # two fit on a GPU, and do not slow each other down
            jobs = [(*job, None, None, 50, 7) for job in jobs]
        options = {"queue_limits": (40, 100), "slice_s": 15, "preemption_cost_s": cost}
        outcome = simulate(jobs, policy, placement, nodes, **options)
        spans = periods(outcome)
        got = Counter()
        sharing = 2 if placement == "pack" else 1
        for start, end, job, devices in spans:
            assert jobs[job][0] <= start <= end
            assert placement == "count" or len(devices) == jobs[job][2]
            assert all(device < nodes[node].gpus for node, device in devices)
            restoring = cost if job in got else 0
            got[job] += max(0, end - start - restoring)
            under_way = [span for span in spans if span[0] <= start < span[1]]
            assert len({span[2] for span in under_way}) == len(under_way)
            assert sum(jobs[span[2]][2] for span in under_way) <= 12 * sharing
            assert max(Counter(device for span in under_way for device in span[3]).values(), default=0) <= sharing
        assert [got[job] for job in range(len(jobs))] == pytest.approx([job[1] for job in jobs], abs=1e-7)
        assert sum(outcome.preemptions) == len(spans) - len(jobs)


def second_by_second(jobs, policy, limits, promote):
    """Tiresias's rules, taken literally, on 8 GPUs: each job's first start, end and preemptions."""
    queues = [[] for _ in range(len(limits) + 1)]
    running = set()
    starts = {}
    results = {}
    done, service, waited, preemptions = (Counter() for _ in range(4))
    weight = [job[2] if policy.endswith("gpu") else 1 for job in jobs]
    now = 0
    while len(results) < len(jobs):
        ended = {job for job in running if done[job] == jobs[job][1]}
        results |= {job: (starts[job], now, preemptions[job]) for job in ended}
        arrived = [job for job in range(len(jobs)) if jobs[job][0] == now]
        running -= ended
        queues = [[job for job in queue if job not in ended] for queue in queues]
        queues[0] += arrived
        levels = {job: level for level, queue in enumerate(queues) for job in queue} if "dlas" in policy else {}
        sunk = {job for job in running & levels.keys() if service[job] * weight[job] >= (*limits, 1e9)[levels[job]]}
        slack = {
            job: service[job] * promote - waited[job] for job in levels.keys() - running if promote and levels[job]
        }
        if ended or arrived or sunk or 0 in slack.values():
            for job in sorted(sunk | {job for job in slack if slack[job] <= 0}):
                queues[levels[job]].remove(job)
                queues[levels[job] + 1 if job in sunk else 0].append(job)
                if job not in sunk:
                    service[job] = 0
                    waited[job] = 0
            if "dlas" not in policy:
                queues[0].sort(key=lambda j: jobs[j][2] if policy == "sjf" else (jobs[j][1] - done[j]) * weight[j])
            free = 8
            before = running
            running = set()
            for job in (job for queue in queues for job in queue):
                if jobs[job][2] <= free:
                    free -= jobs[job][2]
                    running.add(job)
                    starts.setdefault(job, now)
            preemptions.update(before - running)
            if "dlas" in policy:
                for queue in queues:
                    queue.sort(key=lambda job: job not in running)
        done.update(running)
        service.update(running)
        waited.update(job for queue in queues for job in queue if job not in running and service[job])
        now += 1
    return [results[job] for job in range(len(jobs))]


@pytest.mark.parametrize(
    ("policy", "promote"),
    [("sjf", 0), ("shortest", 0), ("shortest-gpu", 0), ("dlas", 0), ("dlas-gpu", 0), ("dlas", 1), ("dlas-gpu", 2)],
)
def test_the_shortcuts_give_what_going_through_every_job_gives(policy, promote):
    for seed in range(6):
        jobs = random_jobs(seed, 20)
        outcome = simulate(jobs, policy, queue_limits=(21, 50), promote=promote)
        ours = list(zip(outcome.start_s, outcome.end_s, outcome.preemptions, strict=True))
        assert ours == second_by_second(jobs, policy, (21, 50), promote), seed


@pytest.mark.parametrize("placement", ["count", "yarn", "greedy"])
def test_easy_never_lets_a_backfilled_job_delay_the_first_in_the_queue(placement):
    outcome = simulate([(0, 10, 6), (1, 5, 8), (2, 20, 2), (3, 5, 2, 30), (4, 6, 2)], "easy", placement)
    assert outcome.start_s == [0, 10, 15, 15, 4]


def test_easy_under_yarn_keeps_a_whole_node_free_for_the_first_in_the_queue():
    jobs = [(0, 10, 3), (0, 99, 2), (1, 5, 4), (2, 50, 1), (3, 50, 2)]
    assert simulate(jobs, "easy", "yarn").start_s == [0, 0, 10, 15, 3]


@pytest.mark.parametrize(
    ("placement", "expected"),
    [
        ("yarn", [{0: 1}, {0: 2}, {1: 4, 0: 1}]),
        ("greedy", [{0: 1}, {1: 2}, {2: 4, 0: 1}]),
        ("balance", [{0: 1}, {1: 1, 2: 1}, {0: 2, 1: 2, 2: 1}]),
    ],
)
def test_placements_choose_their_nodes(placement, expected):
    outcome = simulate([(0, 9, 1), (0, 9, 2), (0, 9, 5)], "fifo", placement, (Node(4),) * 3)
    assert [Counter(node for node, _ in span[3]) for span in periods(outcome)] == expected


@pytest.mark.parametrize("placement", ["random", "crandom"])
def test_the_seed_decides_random_placements(placement):
    first, again, other = (
        simulate(random_jobs(0, 20), "fjf", placement, seed=seed).earliest_starts for seed in (1, 1, 2)
    )
    assert first == again != other


def test_only_the_job_in_the_way_is_preempted():
    outcome = simulate([(0, 50, 3), (0, 60, 3), (0, 90, 1), (1, 5, 3)], "shortest", "yarn")
    assert (outcome.preemptions, outcome.start_s[3]) == ([0, 1, 0, 0], 1)


def test_time_slices_take_turns_and_each_restart_costs():
    jobs = [(0, 25, 8), (1, 15, 8)]
    turns = [span[:3] for span in periods(simulate(jobs, "time-slice", slice_s=10))]
    assert turns == [(0, 10, 0), (10, 20, 1), (20, 30, 0), (30, 35, 1), (35, 40, 0)]
    assert simulate(jobs, "time-slice", slice_s=10, preemption_cost_s=20).end_s == [100, 75]


def test_only_jobs_on_several_nodes_are_slowed():
    assert simulate([(0, 10, 4), (10, 10, 5)], "fifo", "yarn", span_slowdown=1.5).end_s == [10, 25]


def test_jobs_share_a_gpu_while_memory_fits_and_slow_each_other_beyond_full_use():
    jobs = [(0, duration, 1, None, None, None, 75, 7) for duration in (10, 20, 5)]
    outcome = simulate([*jobs, (0, 1, 1)], "fifo", "pack", (Node(1, gpu_memory_gb=16),))
    assert (outcome.start_s, outcome.end_s) == ([0, 0, 15, 27.5], [15, 27.5, 22.5, 28.5])


@pytest.mark.parametrize("policy", ["dlas-gpu-gittins", "gittins", "shortest-expected"])
def test_history_decides_whether_a_newcomer_goes_first(policy):
    jobs = [(0, 100, 8), (5, 1, 8)]
    all_alike = (800,) * 10
    most_are_brief = (*[8] * 9, 8000)
    assert simulate(jobs, policy, history=all_alike).start_s[1] == 100
    assert simulate(jobs, policy, history=most_are_brief).start_s[1] == 5


def test_multi_dlas_keeps_a_share_for_each_size():
    jobs = [*[(0, 100, 1)] * 8, (1, 10, 4)]
    assert [simulate(jobs, policy).start_s[-1] for policy in ("dlas-gpu", "multi-dlas-gpu")] == [100, 1]
