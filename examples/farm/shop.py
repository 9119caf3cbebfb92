"""Simulate a web shop whose requests queue for a server in each of three tiers, and write a row per request."""

import argparse
import csv
import heapq
import random
import statistics

ARRIVALS_PER_S = 100
SERVICE_S = {"web": 0.007, "app": 0.026, "db": 0.015}


def serve(arrivals, servers, mean_s, chance):
    """When each request leaves a tier that serves them in the order of their arrival."""
    free_at, departures = [0.0] * servers, {}
    for request in sorted(arrivals, key=arrivals.get):
        departures[request] = max(arrivals[request], free_at[0]) + chance.expovariate(1 / mean_s)
        heapq.heapreplace(free_at, departures[request])
    return departures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for tier in SERVICE_S:
        parser.add_argument(tier, type=int, help="servers")
    parser.add_argument("--requests", type=int, default=5000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", required=True)
    given = parser.parse_args()

    chance, now = random.Random(given.seed), 0.0
    times = arrivals = {request: (now := now + chance.expovariate(ARRIVALS_PER_S)) for request in range(given.requests)}
    for tier, mean_s in SERVICE_S.items():
        times = serve(times, getattr(given, tier), mean_s, chance)
    rows = [(request, round(at, 6), round(1000 * (times[request] - at), 3)) for request, at in arrivals.items()]
    with open(given.output, "w", newline="") as file:
        csv.writer(file).writerows([("request", "arrival_s", "response_ms"), *rows])
    print(f"95th percentile {statistics.quantiles([row[2] for row in rows], n=20)[-1]:.3f} ms")


if __name__ == "__main__":
    main()
