"""Sums a vector over all ranks, again and again, through rank 0. It reads the variables that torch.distributed does."""

import argparse
import array
import json
import os
import socket
import sys
import time

LENGTH = 10_000
RANK, WORLD = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
MASTER = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])


def meet():
    """Rank 0's connections to all the others, or another rank's one to it."""
    if RANK == 0:
        with socket.create_server(("", MASTER[1]), backlog=WORLD) as server:
            return [server.accept()[0] for _ in range(WORLD - 1)]
    for _ in range(600):
        try:
            return [socket.create_connection(MASTER)]
        except OSError:
            time.sleep(0.1)
    sys.exit(f"rank {RANK} cannot reach {MASTER[0]}")


def receive(peer):
    return array.array("q", peer.recv(8 * LENGTH, socket.MSG_WAITALL))


def all_reduce(peers, own):
    if RANK:
        peers[0].sendall(own)
        return receive(peers[0])
    total = array.array("q", map(sum, zip(own, *map(receive, peers))))  # noqa: B905
    for peer in peers:
        peer.sendall(total)
    return total


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--result", required=True)
    options, peers = parser.parse_args(), meet()
    began = time.monotonic()
    for step in range(options.steps):
        total = all_reduce(peers, array.array("q", [RANK + step]) * LENGTH)
        if total != array.array("q", [sum(range(WORLD)) + WORLD * step]) * LENGTH:
            sys.exit(f"rank {RANK} got a wrong sum in step {step}")
    if RANK == 0:
        with open(options.result, "w") as file:
            json.dump({"ranks": len(peers) + 1, "steps_per_s": options.steps / (time.monotonic() - began)}, file)


main()
