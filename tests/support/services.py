"""A small server for tests of `service`, and the shell lines that start it and ask it."""

from collections import defaultdict

# It answers a GET with its label, its host, and a word that is new at each start. /die makes it exit.
SERVER = """\
import os, socket, sys

label, start = sys.argv[1], os.urandom(4).hex()
server = socket.create_server(("", int(os.environ["SERVICE_PORT"])))
print("listening as", label, flush=True)
while True:
    client, _ = server.accept()
    with client, client.makefile() as request:
        words = request.readline().split()
        while request.readline().strip():
            pass
        if not words:
            continue
        print("GET", words[1], flush=True)
        if words[1] == "/die":
            sys.exit("told to die")
        status = 404 if words[1] == "/missing" else 200
        client.sendall(f"HTTP/1.0 {status} -\\r\\n\\r\\n{label} {socket.gethostname()} {start}\\n".encode())
"""
CLIENT = """\
exec 3<> "/dev/tcp/$SERVICE_HOST/$SERVICE_PORT"
printf 'GET %s HTTP/1.0\\r\\n\\r\\n' "$1" >&3
tail -n 1 <&3 | grep .
"""
SERVE = "python3 -S tiny_server.py"
ASK = "bash ask.sh"
INPUTS = "inputs: [tiny_server.py, ask.sh]"


def write_programs(bench):
    bench.write(SERVER, "tiny_server.py")
    bench.write(CLIENT, "ask.sh")


def instances(bench, rows):
    """The runs that each start of the server has answered, by its label, host and word."""
    served = defaultdict(list)
    for row in sorted(rows, key=lambda row: row["started"]):
        assert row["status"] == "passed", row["message"]
        served[tuple(bench.output(row).split())].append(row)
    return dict(served)


def servers(command_lines):
    """Those of the lines that are a server's."""
    return [line for line in command_lines if "tiny_server.py" in line and "benchyard" not in line]
