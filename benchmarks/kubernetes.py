"""Trivial runs on the lab's Kubernetes, packed and as a Job each. Exits 1 if the target is missed.

It needs root, and takes down any cluster that is up under the same LAB_DIR.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from timing import alternate, campaign, count, verdict

sys.path.append(str(Path(__file__).resolve().parent.parent / "tests"))
from support.lab.kube import Kube

TARGET = 10


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", type=count, default=200, help="runs in each round (default: %(default)s)")
    parser.add_argument("--rounds", type=count, default=1, help="default: %(default)s")
    options = parser.parse_args()
    if os.geteuid():
        parser.error("this needs root, for the lab")
    print(f"{options.n:,} runs of /bin/true N on three nodes")
    kube = Kube()
    try:
        os.environ.update(kube.namespace().environment)
        # With `slots`, Jobs may share a node, so that 16 are under way at a time.
        site = f"provider: kubernetes, image: '{kube.image}', image_pull_policy: Never"
        with tempfile.TemporaryDirectory() as top:
            rates = alternate(
                {
                    "packed": lambda: campaign(Path(top), options.n, f"{{{site}, pack: true, max_jobs: 3}}")[0],
                    "a Job each": lambda: campaign(Path(top), options.n, f"{{{site}, slots: cores}}")[0],
                },
                options.rounds,
            )
    finally:
        kube.down()
    ratio = rates["packed"] / rates["a Job each"]
    return verdict(f"{ratio:.1f} times the rate of a Job each, against a target of {TARGET}", ratio >= TARGET)


if __name__ == "__main__":
    sys.exit(not main())
