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


def sweep(service="", more=""):
    """A campaign with two services, of which each serves two runs. `service` has more keys, each with a comma."""
    return (
        f"params: {{workers: [1, 8], clients: [1, 4]}}\n{INPUTS}\n"
        f"service: {{{service} run: '{SERVE} ${{{{ workers }}}}', ready: {{http: /}}}}\n"
        f"run: {ASK} /\n{more}"
    )


def check_sweep(bench, rows, has_own_host=False):
    """Each run of `sweep` was answered by its own service, which was started once. Returns the servers' hosts."""
    served = instances(bench, rows)
    assert sorted((label, len(runs)) for (label, _, _), runs in served.items()) == [("1", 2), ("8", 2)]
    for (label, _, _), (first, second) in served.items():
        assert first["params"]["workers"] == second["params"]["workers"] == int(label)
        assert first["hosts"] == second["hosts"] and len(first["hosts"]) == (2 if has_own_host else 1)
        assert ["service_start_s" in row["metrics"] for row in (first, second)] == [True, False]
        assert bench.output(first, "service.log.1" if has_own_host else "service.log").startswith("listening")
    return {host: runs[0]["hosts"] for (_, host, _), runs in served.items()}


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
