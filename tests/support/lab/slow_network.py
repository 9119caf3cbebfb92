"""Slows some of the lab's traffic for real, with `tc` inside the nodes' own network namespaces."""

import contextlib

PORT = 5201
# Sends 300 kB from the last of a run's hosts to the first. At the slow rate, that takes over 2 s. The time is
# estimated from the median of five pieces, so a process that stalls once does not look like a slow network.
TRANSFER = f"""\
import os, socket, statistics, threading, time

PIECES, PIECE_BYTES = 5, 60_000

def connect(host):
    while True:
        try:
            return socket.create_connection((host, {PORT}))
        except ConnectionRefusedError:
            time.sleep(0.05)

def send(host):
    with connect(host) as connection:
        while connection.recv(1):
            connection.sendall(bytes(PIECE_BYTES))

def time_piece(connection):
    began = time.monotonic()
    connection.sendall(b"?")
    assert len(connection.recv(PIECE_BYTES, socket.MSG_WAITALL)) == PIECE_BYTES
    return time.monotonic() - began

if os.environ["NODE_RANK"] == "1":
    send(os.environ["MASTER_ADDR"])
else:
    server = socket.create_server(("", {PORT}))
    if os.environ["NNODES"] == "1":
        threading.Thread(target=send, args=["127.0.0.1"]).start()
    with server.accept()[0] as connection:
        print("took", PIECES * statistics.median(time_piece(connection) for _ in range(PIECES)))
"""


@contextlib.contextmanager
def slowed(lab, node, link):
    """All that `node` sends to PORT, also to itself, and all that the two nodes of `link` send each other there."""
    first, second = link
    addresses = {name: f"10.77.0.{name.removeprefix('node')}" for name in link}
    shaped = [(node, "lo", "0.0.0.0/0"), (node, "eth0", "0.0.0.0/0")]
    shaped += [(first, "eth0", addresses[second]), (second, "eth0", addresses[first])]
    try:
        for host, device, destination in shaped:
            lab.on(
                host,
                f"tc qdisc add dev {device} root handle 1: htb"
                f" && tc class add dev {device} parent 1: classid 1:1 htb rate 1mbit"
                f" && tc filter add dev {device} parent 1: protocol ip u32"
                f" match ip dst {destination} match ip dport {PORT} 0xffff flowid 1:1",
            )
        yield
    finally:
        for host, device, _ in shaped:
            lab.on(host, f"tc qdisc del dev {device} root || true")
