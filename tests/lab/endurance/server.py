"""The service of the campaigns. It tells each client its label and its instance.

Usage: server.py LABEL INSTANCE LOG
"""

import contextlib
import os
import socket
import sys


def main():
    label, instance, log = sys.argv[1:]
    # Each host of the lab has abstract socket names of its own, and the kernel frees one when its process ends.
    host_lock = socket.socket(socket.AF_UNIX)
    try:
        host_lock.bind(f"\0{log}")
    except OSError:
        with open(log, "a") as file:
            file.write(f"overlap {instance}\n")
    server = socket.create_server(("", int(os.environ["SERVICE_PORT"])))
    while True:
        client, _ = server.accept()
        with client, contextlib.suppress(OSError):
            client.sendall(f"{label} {instance}\n".encode())


if __name__ == "__main__":
    main()
