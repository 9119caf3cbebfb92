"""Known loads as the monitors read them, beside the truth and beside sar. Exits 1 if one is 5% off either.

It needs root, sysstat and an idle machine, and takes down any lab that is up under the same LAB_DIR.
"""

import argparse
import datetime
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from timing import BENCHYARD, verdict

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from support.lab import known_load
from support.lab.labs import SCRIPTS, Hosts, script

SECONDS = 6
TOLERANCE = 0.05
PORT = 5001
TRUTH = {
    "cpu": ("cpu_percent_mean", 100 / os.cpu_count()),
    "memory": ("memory_added_bytes_max", known_load.MEMORY_BYTES),
    "disk": ("disk_write_bytes", known_load.WRITTEN_BYTES),
    "network": ("network_sent_bytes", known_load.SENT_BYTES),
}


@dataclass
class Place:
    """benchyard starts through `driver`, and sar through `beside`, where it watches `interface`."""

    settings: dict
    driver: list[str]
    beside: list[str]
    interface: str
    receiver: str


def by_sar(kind: str, place: Place, record: str, start: float, end: float) -> float:
    options = ["-u", "-r", "-d", "-n", "DEV"]
    found = json.loads(subprocess.check_output([*place.beside, "sadf", "-j", record, "--", *options]))
    seconds = {
        datetime.datetime.fromisoformat("{date}T{time}Z".format(**each["timestamp"])).timestamp(): each
        for each in found["sysstat"]["hosts"][0]["statistics"]
        if each
    }
    around = [each for moment, each in seconds.items() if start - 1 <= moment <= end + 1]
    if kind == "cpu":
        inside = [each["cpu-load"][0] for moment, each in seconds.items() if start + 1 <= moment <= end - 1]
        return statistics.mean(100 - load["idle"] - load["iowait"] for load in inside)
    if kind == "memory":  # against the second before the run, by which benchyard's own processes have started
        before = seconds[max(moment for moment in seconds if moment <= start - 1)]["memory"]["avail"]
        return 1024 * (before - min(each["memory"]["avail"] for each in around))
    if kind == "disk":
        disks = [disk for each in around for disk in each["disk"] if not disk["disk-device"].startswith(("loop", "dm"))]
        return 1024 * sum(disk["wkB"] for disk in disks)
    cards = [card for each in around for card in each["network"]["net-dev"] if card["iface"] == place.interface]
    return 1024 * sum(card["txkB"] for card in cards)


def measure(name: str, place: Place, top: Path) -> bool:
    folder = Path(tempfile.mkdtemp(dir=top))
    record = f"/tmp/sar-{os.urandom(4).hex()}"
    shutil.copy(known_load.__file__, folder)
    campaign = {
        "params": {"kind": list(TRUTH)},
        "inputs": ["known_load.py"],
        "setup": "sleep 3",
        "run": f"python3 -IS known_load.py ${{{{ kind }}}} {SECONDS} {place.receiver}:{PORT}",
        "monitors": list(TRUTH),
    }
    (folder / "c.yaml").write_text(json.dumps(campaign | place.settings))
    os.sync()
    start_sar = f"/usr/lib/sysstat/sadc -S DISK 1 900 {record} >/dev/null 2>&1 & echo $!"
    pid = subprocess.check_output([*place.beside, "sh", "-c", start_sar], text=True).strip()
    try:
        command = ["env", "-C", folder, *BENCHYARD, "run", "c.yaml", "-j", "1"]
        done = subprocess.run([*place.driver, *command], capture_output=True, text=True)
        time.sleep(2)
    finally:
        subprocess.run([*place.beside, "kill", pid], check=True)
    if done.returncode:
        sys.exit(done.stderr)
    errors = []
    for row in json.loads(subprocess.check_output([*BENCHYARD, "export", "c.yaml"], cwd=folder)):
        kind = row["params"]["kind"]
        start = datetime.datetime.fromisoformat(row["started"]).timestamp()
        ours = row["metrics"][TRUTH[kind][0]]
        truth = TRUTH[kind][1]
        sar = by_sar(kind, place, record, start, start + row["metrics"]["wall_s"])
        errors += [ours / truth - 1, ours / sar - 1]
        print(f"{name:10}{kind:9}{ours:>16,.1f}{errors[-2]:>+12.1%}{errors[-1]:>+12.1%}", flush=True)
    subprocess.run([*place.beside, "rm", record], check=True)
    return max(map(abs, errors)) <= TOLERANCE


def places(lab: Hosts) -> dict[str, Place]:
    front, node = (["bash", str(SCRIPTS / "hosts.sh"), *words] for words in (["exec"], ["on", "node1"]))
    # As on a real host, /sys must show the network that the engine has.
    engine = ["bash", str(SCRIPTS / "docker.sh"), "exec", "unshare", "-m", "sh", "-c"]
    engine += ['mount -t sysfs sysfs /sys/class/net && mount --bind /sys/class/net /sys; exec "$@"', "sh"]
    way = {"ssh_options": ["-F", lab.ssh_config]}
    ssh = {"provider": "ssh", "hosts": ["alice@node1"], **way}
    slurm = {"provider": "slurm", "login": "bob@front", "options": ["-w", "node1"], "pack": True, **way}
    container = {"container": {"image": "localhost/benchyard-lab/base:1"}}
    return {
        "local": Place({}, front, front, "br0", "node2"),
        "ssh": Place({"sites": {"s": ssh}, "site": "s"}, [], node, "eth0", "node2"),
        "slurm": Place({"sites": {"s": slurm}, "site": "s"}, [], node, "eth0", "node2"),
        "container": Place(container, engine, engine, "docker0", "10.78.0.2"),
    }


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.parse_args()
    if os.geteuid() or not shutil.which("sadf"):
        parser.error("this needs root, for the lab, and sysstat")
    lab = Hosts(2)
    try:
        script("slurm.sh", "up")
        script("docker.sh", "up")
        lab.on("node2", f"setsid socat -u TCP-LISTEN:{PORT},fork,reuseaddr OPEN:/dev/null >/dev/null 2>&1 &")
        listen = [
            "localhost/benchyard-lab/busybox:1",
            "nc",
            "-ll",
            "-p",
            str(PORT),
            "-e",
            "dd",
            "of=/dev/null",
            "bs=1M",
        ]
        script("docker.sh", "exec", "docker", "run", "-d", "--pull=never", *listen)
        print(f"{'site':10}{'load':9}{'read':>16}{'from truth':>12}{'from sar':>12}")
        with tempfile.TemporaryDirectory(dir=os.environ.get("LAB_DIR", "/var/tmp")) as top:
            met = [measure(name, place, Path(top)) for name, place in places(lab).items()]
    finally:
        script("docker.sh", "down")
        lab.do("down")
    return verdict(f"every reading is within {TOLERANCE:.0%} of both", all(met))


if __name__ == "__main__":
    sys.exit(not main())
