"""Two quick tests that need only Python. For a real acceptance, put STREAM and the OSU benchmarks in their place."""

import os
import socket
import statistics
import sys
import time

BUFFER_BYTES = 64_000_000  # larger than most caches
COPIES = 10
ROUND_TRIPS = 1000
PATIENCE_S = 30


def memory():
    """Prints the best speed at which one core copies memory, in MB/s."""
    source = memoryview(b"x" * BUFFER_BYTES)
    target = memoryview(bytearray(BUFFER_BYTES))
    times_s = []
    for _ in range(COPIES):
        began = time.perf_counter()
        target[:] = source
        times_s.append(time.perf_counter() - began)
    print(f"copy {BUFFER_BYTES / min(times_s) / 1e6:.0f}")


def network():
    """The first host of a pair echoes. The second prints half the median round trip, in microseconds."""
    port = int(os.environ["MASTER_PORT"])
    if os.environ["NODE_RANK"] == "0":
        echo(port)
        return
    times_s = []
    with connect(os.environ["MASTER_ADDR"], port) as connection:
        for _ in range(ROUND_TRIPS):
            began = time.perf_counter()
            connection.sendall(b"x")
            if not connection.recv(1):
                sys.exit("the other host has closed the connection")
            times_s.append(time.perf_counter() - began)
    print(f"latency {statistics.median(times_s) / 2 * 1e6:.1f}")


def echo(port):
    with socket.create_server(("", port)) as server:
        server.settimeout(PATIENCE_S)
        connection, _ = server.accept()
    with connection:
        while data := connection.recv(1):
            connection.sendall(data)


def connect(host, port):
    """The other host may not be listening yet."""
    deadline = time.monotonic() + PATIENCE_S
    while True:
        try:
            return socket.create_connection((host, port), timeout=PATIENCE_S)
        except ConnectionRefusedError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)


if __name__ == "__main__":
    {"memory": memory, "network": network}[sys.argv[1]]()
