"""Trivial runs on two slots of this machine, beside xargs. Exits 1 if the target is missed."""

import argparse
import sys
import tempfile
from pathlib import Path

from timing import alternate, campaign, count, timed, verdict

TARGET = 0.5


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", type=count, default=10_000, help="runs in each round (default: %(default)s)")
    parser.add_argument("--rounds", type=count, default=5, help="default: %(default)s")
    parser.add_argument("--dir", help="where to put the results; the file system matters")
    options = parser.parse_args()
    runs = options.n
    print(f"{runs:,} runs of /bin/true N on two slots")
    # Results are removed only at the end, so that no round pays for the removal of another's files.
    with tempfile.TemporaryDirectory(dir=options.dir) as name:
        top = Path(name).absolute()
        rates = alternate(
            {
                "benchyard": lambda: campaign(top, runs, "{provider: local, slots: 2}")[0],
                "xargs": lambda: runs / timed(f"seq {runs} | xargs -P2 -n1 /bin/true", top),
            },
            options.rounds,
        )
    ratio = rates["benchyard"] / rates["xargs"]
    return verdict(f"{ratio:.2f} times the rate of xargs, against a target of {TARGET}", ratio >= TARGET)


if __name__ == "__main__":
    sys.exit(not main())
