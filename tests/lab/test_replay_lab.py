"""`replay` on real Slurm and OAR, through a login. `benchmarks/replay.py` plays a longer trace."""

import csv

import pytest

ACCOUNTING = False


def read(name):
    with open(f"out/{name}.csv", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(("provider", "capacity"), [("slurm", 8), ("oar", 16)])
def test_a_trace_is_played_and_compared_with_its_simulation(clusters, bench, provider, capacity):
    """OAR has no GPUs here, so its cores stand for them."""
    cluster = clusters(provider)
    sizes = {"a": capacity - 3, "b": 1, "c": capacity // 2 - 1}
    text = "job_id,num_gpu,submit_time,duration,walltime\n"
    text += "".join(f"{name},{size},{100 + 2 * at},10,\n" for at, (name, size) in enumerate(sizes.items()))
    # Slurm takes a job that is over its partition's limit, and leaves it waiting for ever.
    refused = provider == "slurm"
    bench.write(text + "endless,1,106,10,999999\n" * refused, "t.csv")
    replay = ("replay", "t.csv", "--site", "here", "--speedup", "10", "-o", "out", "--compare", "fifo")
    said = bench.cli(*replay, status=int(refused)).stderr
    assert ("t.csv:5: job endless is refused: it can never start: Partition" in said) == refused
    jobs = {row["job_id"]: row for row in read("job") if row["status"] == "done"}
    assert jobs.keys() == sizes.keys() == {row["job_id"] for row in read("gap")} and not cluster.queue()
    for row in jobs.values():
        assert 100 <= float(row["submit_time"]) <= float(row["start_time"]) <= float(row["end_time"]) - 9.99
        assert row["hosts"] and set(row["hosts"].split()) <= set(cluster.lab.nodes)
    for moment in read("cluster"):
        now = float(moment["delta"])
        held = sum(
            sizes[name] for name, row in jobs.items() if float(row["start_time"]) <= now < float(row["end_time"])
        )
        assert (int(moment["num_busy_gpus"]), int(moment["num_idle_gpus"])) == (held, capacity - held)
