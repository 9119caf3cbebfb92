"""A known load in four processes, whose parent leaves at once: known_tree.py SECONDS. Prints what they used, as JSON.

Each holds memory of its own, shares some with the others, writes a file, and keeps a CPU busy for a share of SECONDS.
"""

import json
import os
import sys
import time

WORKERS = 4
OWN_BYTES = 60_000_000
SHARED_BYTES = 60_000_000
WRITTEN_BYTES = 10_000_000
MEMORY_BYTES = WORKERS * OWN_BYTES + SHARED_BYTES


def work(seconds, ready, go, report):
    held = b"x" * OWN_BYTES
    path = os.path.join(os.environ["BENCHYARD_RUN_DIR"], f"written-{os.getpid()}")
    with open(path, "wb") as file:
        file.write(memoryview(held)[:WRITTEN_BYTES])
    os.unlink(path)
    os.write(ready, b".")
    os.read(go, 1)
    while time.process_time() < seconds / WORKERS:
        sum(range(10_000))
    time.sleep(0.3)
    del held
    os.write(report, b"%f " % time.process_time())


def main(seconds):
    shared = b"x" * SHARED_BYTES
    ready, go, report = os.pipe(), os.pipe(), os.pipe()
    if not os.fork():
        for _ in range(WORKERS):
            if not os.fork():
                work(seconds, ready[1], go[0], report[1])
                break
        os._exit(0)
    os.close(report[1])
    os.wait()
    for _ in range(WORKERS):
        os.read(ready[0], 1)
    time.sleep(0.3)
    os.write(go[1], b"." * WORKERS)
    with open(report[0]) as pipe:
        cpu_s = sum(map(float, pipe.read().split()))
    del shared
    print(json.dumps({"cpu_s": cpu_s + time.process_time()}))


if __name__ == "__main__":
    main(float(sys.argv[1]))
