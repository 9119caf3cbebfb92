"""Strike campaigns on the lab's sites with seeded faults, check the invariants, and print the counts. Needs root."""

import argparse
import ctypes
import math
import multiprocessing
import os
import queue
import signal
import sys
import time
from pathlib import Path

from endurance.sites import SITES
from endurance.striker import Striker
from endurance.tally import summary

LAB = Path(os.environ.get("LAB_DIR", "/var/tmp/benchyard-lab"))
_FORK = multiprocessing.get_context("fork")
_BETWEEN_STARTS_S = 3  # a lab that starts together with many others may not be up in time
_CLONE_NEWPID = 0x20000000
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def _parse_options():
    parser = argparse.ArgumentParser(prog="scripts/endure", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--sites", nargs="+", choices=SITES, default=list(SITES))
    parser.add_argument("--faults", nargs="+", type=int, default=[100], help="for every site, or for each in turn")
    parser.add_argument("--labs", nargs="+", type=int, default=[1], help="labs side by side, given like --faults")
    parser.add_argument("--each", type=int, help="the most faults in one campaign")
    parser.add_argument("--minutes", type=float, default=math.inf, help="strike no more faults after this time")
    parser.add_argument("--kinds", nargs="+", help="only these, as the table names them")
    parser.add_argument("--ways", nargs="+", help="only these kinds of campaign, such as service or search")
    parser.add_argument("--brief", action="store_true", help="small campaigns, and faults that last a second")
    parser.add_argument("--evidence", type=Path, default=LAB / "evidence", help="for counts.md and what broke")
    options = parser.parse_args()
    for name in ("faults", "labs"):
        numbers = getattr(options, name)
        if len(numbers) == 1:
            setattr(options, name, numbers * len(options.sites))
        elif len(numbers) != len(options.sites):
            parser.error(f"give --{name} one number, or one for each site")
    return options


def _make_strikers(options, stop):
    strikers = []
    for site, fault_count, lab_count in zip(options.sites, options.faults, options.labs, strict=True):
        for number in range(lab_count):
            share = len(range(number, fault_count, lab_count))
            strikers.append(Striker(site, number, lab_count, share, options, stop))
    return strikers


def _run_striker(striker, lab_dir, ended, delay_s):
    """In a session of its own, since Ctrl-C would otherwise reach the lab's scripts too."""
    os.setsid()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ.setdefault("LAB_TOOLS", str(LAB / "tools"))
    os.environ["LAB_DIR"] = str(lab_dir)
    if striker.site_name != "local":
        _report_tallies(striker, ended, delay_s)
        return
    # Agents search /proc after each run. With all the labs' processes in it, that would double the cost of a fault.
    assert not ctypes.CDLL(None).unshare(_CLONE_NEWPID), "run it as root"
    in_namespace = _FORK.Process(target=_report_tallies, args=(striker, ended, delay_s))
    in_namespace.start()
    in_namespace.join()
    sys.exit(in_namespace.exitcode)


def _report_tallies(striker, ended, delay_s):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        time.sleep(delay_s)
        for tally in striker.tallies():
            ended.put(tally)
    except KeyboardInterrupt:
        sys.exit(1)


def _stop_on_signals(stop, workers):
    def on_signal(number, frame):
        if stop.is_set():
            for worker in workers:
                if worker.is_alive():
                    os.killpg(worker.pid, signal.SIGINT)
        else:
            print("Finishing the campaigns under way. Press Ctrl-C again to drop them.", file=sys.stderr)
            stop.set()

    for number in _STOP_SIGNALS:
        signal.signal(number, on_signal)


def _collect(options, ended, workers, stop):
    """Until all strikers have ended. The counts so far are saved after each campaign."""
    deadline = time.monotonic() + 60 * options.minutes
    tallies = []
    while any(worker.is_alive() for worker in workers) or not ended.empty():
        if time.monotonic() > deadline:
            stop.set()
        try:
            tally = ended.get(timeout=0.2)
        except queue.Empty:
            continue
        tallies.append(tally)
        (options.evidence / "counts.md").write_text(summary(options.sites, tallies))
        total = sum(earlier.struck.total() for earlier in tallies)
        outcome = tally.broken or tally.lab_error or "all held"
        print(
            f"{time.strftime('%X')} {tally.label}, {tally.struck.total()} faults of {total}: {outcome}", file=sys.stderr
        )
    return tallies


def main():
    options = _parse_options()
    options.evidence.mkdir(parents=True, exist_ok=True)
    stop = _FORK.Event()
    ended = _FORK.Queue()
    strikers = _make_strikers(options, stop)
    workers = []
    for position, striker in enumerate(strikers):
        lab_dir = LAB if len(strikers) == 1 else LAB / striker.name  # a fault in a lab strikes all who use it
        arguments = (striker, lab_dir, ended, position * _BETWEEN_STARTS_S)
        workers.append(_FORK.Process(target=_run_striker, args=arguments, name=striker.name))
        workers[-1].start()
    _stop_on_signals(stop, workers)
    tallies = _collect(options, ended, workers, stop)
    print(summary(options.sites, tallies))
    has_failed = any(tally.broken or tally.lab_error for tally in tallies)
    return 1 if has_failed or any(worker.exitcode for worker in workers) else 0


if __name__ == "__main__":
    sys.exit(main())
