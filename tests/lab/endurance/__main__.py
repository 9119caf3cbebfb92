"""Strike campaigns on the lab's sites with seeded faults, check the invariants, and print the counts. Needs root."""

import argparse
import multiprocessing
import os
import signal
import sys
from pathlib import Path

from endurance.campaigns import endure
from endurance.sites import SITES

LAB = Path(os.environ.get("LAB_DIR", "/var/tmp/benchyard-lab"))


def _in_own_lab(name, count, options):
    """Sites that run side by side each have a lab, since a fault in one would strike the others."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    os.environ.setdefault("LAB_TOOLS", str(LAB / "tools"))
    os.environ["LAB_DIR"] = str(LAB / name if options.sites[1:] else LAB)
    return endure(name, options.seed, count, options.kinds, options.brief, LAB / "evidence", options.ways)


def _table(tallies):
    kinds = sorted({kind for tally in tallies.values() for kind in tally.struck})
    rows = {f"`{kind}`": [tally.struck[kind] for tally in tallies.values()] for kind in kinds}
    for label, count in {
        "**faults that struck**": lambda tally: tally.struck.total(),
        "missed, and not counted": lambda tally: tally.missed,
        "campaigns": lambda tally: tally.campaigns,
        "runs": lambda tally: tally.runs,
        "starts that faults cost": lambda tally: tally.repeated,
        "**broken invariants**": lambda tally: len(tally.broken),
    }.items():
        rows[label] = list(map(count, tallies.values()))
    lines = [["Fault", *tallies, "all"], ["---", *["--:"] * (len(tallies) + 1)]]
    lines += [[label, *counts, sum(counts)] for label, counts in rows.items()]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def main():
    parser = argparse.ArgumentParser(prog="scripts/endure", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--sites", nargs="+", choices=SITES, default=list(SITES))
    parser.add_argument("--faults", nargs="+", type=int, default=[100], help="for every site, or for each in turn")
    parser.add_argument("--kinds", nargs="+", help="only these, as the table names them")
    parser.add_argument("--ways", nargs="+", help="only these kinds of campaign, such as packed or submitted")
    parser.add_argument("--brief", action="store_true", help="small campaigns, and faults that last a second")
    options = parser.parse_args()
    counts = options.faults if options.faults[1:] else options.faults * len(options.sites)
    if len(counts) != len(options.sites):
        parser.error("give --faults one number, or one for each site")
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # each site's process heals its lab, and then reports
    with multiprocessing.get_context("fork").Pool(len(counts), maxtasksperchild=1) as pool:
        work = [(*each, options) for each in zip(options.sites, counts, strict=True)]
        tallies = dict(zip(options.sites, pool.starmap(_in_own_lab, work, chunksize=1), strict=True))
    print(_table(tallies))
    return any(tally.broken for tally in tallies.values())


if __name__ == "__main__":
    sys.exit(main())
