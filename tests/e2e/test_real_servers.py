"""The parsers of servers' benchmarks, on the real programs. Every server listens on the loopback address."""

import contextlib
import glob
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from support.judged import parsed

pytestmark = pytest.mark.slow


def program(name):
    folders = [os.environ["PATH"], "/usr/sbin", *glob.glob("/usr/lib/postgresql/*/bin")]
    return shutil.which(name, path=os.pathsep.join(folders)) or pytest.skip(f"{name} is not installed")


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def serving(name, *arguments, ready, **options):
    """Starts a server, and waits for a line of its log."""
    with tempfile.NamedTemporaryFile() as log:
        server = subprocess.Popen([program(name), *map(str, arguments)], stdout=log, stderr=log, **options)
        try:
            while ready not in Path(log.name).read_text():
                assert server.poll() is None, Path(log.name).read_text()
                time.sleep(0.02)
            yield
        finally:
            server.terminate()
            server.wait()


def measured(parser, command):
    name, *arguments = command.split()
    done = subprocess.run([program(name), *arguments], capture_output=True, text=True, timeout=50)
    return parsed(parser, {"stdout": done.stdout, "stderr": done.stderr})


def test_wrk_measures_nginx_and_fails_on_its_errors(tmp_path, port):
    folders = "".join(f"{kind}_temp_path {tmp_path};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {tmp_path}/pid; error_log stderr notice; events {{}}"
        f"http {{ access_log off; {folders} server {{ listen 127.0.0.1:{port};"
        "location / { return 200; } location /bad { return 500; } } }"
    )
    with serving("nginx", "-e", "stderr", "-c", tmp_path / "nginx.conf", ready="getrlimit"):
        good = measured("wrk", f"wrk -c 1 -t 1 -d 1s --latency http://127.0.0.1:{port}/")
        bad = measured("wrk", f"wrk -c 1 -t 1 -d 1s http://127.0.0.1:{port}/bad")
    assert good.status == "passed", good.message
    assert 0 < good.metrics["wrk_p50_ms"] <= good.metrics["wrk_p99_ms"]
    assert bad.message.startswith("Non-2xx")


def test_pgbench_measures_postgresql_and_fails_on_an_aborted_client(tmp_path, port):
    # PostgreSQL refuses to run as root, and another user cannot enter pytest's folder.
    with tempfile.TemporaryDirectory() as data:
        options = {"cwd": data}
        if os.getuid() == 0:
            shutil.chown(data, "nobody")
            options["user"] = "nobody"
        subprocess.run([program("initdb"), "-N", "-A", "trust", "-U", "bench", data], check=True, **options)
        (tmp_path / "good.sql").write_text("select 1;")
        (tmp_path / "bad.sql").write_text("select 1/0;")
        client = f"pgbench -h 127.0.0.1 -p {port} -U bench -n -t 20 postgres -f {tmp_path}"
        with serving("postgres", "-D", data, "-h", "127.0.0.1", "-p", port, "-k", "", ready="is ready", **options):
            good = measured("pgbench", f"{client}/good.sql")
            bad = measured("pgbench", f"{client}/bad.sql")
    assert good.metrics["pgbench_tps"] * good.metrics["pgbench_latency_ms"] == pytest.approx(1000, rel=0.1)
    assert "aborted" in bad.message


def test_redis_benchmark_measures_redis(tmp_path, port):
    with serving("redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", ready="Ready", cwd=tmp_path):
        for form in ("", "-q", "--csv"):
            result = measured("redis-benchmark", f"redis-benchmark -h 127.0.0.1 -p {port} -n 1000 -t set,get {form}")
            assert list(result.metrics["redis_p50_ms"]) == ["SET", "GET"]


def test_iperf3_measures_the_rate_that_it_was_given(port):
    client = f"iperf3 -c 127.0.0.1 -p {port} -n 12M -b 100M"
    with serving("iperf3", "-s", "-B", "127.0.0.1", "-p", port, "--forceflush", ready="listening"):
        began = time.monotonic()
        result = measured("iperf3", f"{client} -f K")
        elapsed_s = time.monotonic() - began
    # 12 MiB are 100 Mbit, which take a second unless the machine is busy.
    assert 50 / elapsed_s < result.metrics["iperf3_mbit_s"] < 150
    assert "refused" in measured("iperf3", f"{client} --json").message


def test_sysbench_measures_memory():
    found = measured("sysbench", "sysbench memory --memory-total-size=20M run").metrics
    assert found["sysbench_events_s"] == pytest.approx(1024 * found["sysbench_memory_mib_s"], rel=0.01)
