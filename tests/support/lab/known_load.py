"""Puts a known load on its host for some seconds: known_load.py KIND SECONDS [ADDRESS:PORT]."""

import os
import socket
import sys
import time

MEMORY_BYTES, WRITTEN_BYTES, SENT_BYTES = 300_000_000, 200_000_000, 100_000_000
MEGABYTE = bytes(1_000_000)


def main(kind, seconds, receiver=""):
    end = time.monotonic() + float(seconds)
    held = b"x" * MEMORY_BYTES * (kind == "memory")
    if kind == "disk":
        with open(path := os.path.join(os.environ["BENCHYARD_RUN_DIR"], "written"), "wb") as file:
            file.writelines([MEGABYTE] * (WRITTEN_BYTES // len(MEGABYTE)))
            file.flush()
            os.fsync(file.fileno())
        os.unlink(path)
    if kind == "network":
        with socket.create_connection(tuple(receiver.split(":"))) as connection:
            for _ in range(SENT_BYTES // len(MEGABYTE)):
                connection.sendall(MEGABYTE)
            connection.shutdown(socket.SHUT_WR)
            connection.recv(1)
    while time.monotonic() < end:
        if kind != "cpu":
            time.sleep(0.1)
    return held


if __name__ == "__main__":
    main(*sys.argv[1:])
