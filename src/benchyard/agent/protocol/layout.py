"""The names of the files in a lease's folder. None changes its meaning with the protocol's version."""

from __future__ import annotations

import os

PROGRAM = "benchyard-agent.py"  # what Python is started with. See `program`
MODULES = f"{PROGRAM}.modules"  # the loader finds it by this ending
VERSION_FILE = "protocol-version"
ORDERS = "orders.jsonl"  # in a batch lease, each order queue has one

# A lease on one host.
EVENTS = "events.jsonl"
PID_FILE = "agent.json"
AGENT_LOG = "agent.log"
ENGINES_USED = "engines.jsonl"  # the container engines that may have something to remove
WAKE_SOCKET = "bell"  # in the private folder that the pid file names

# A batch lease.
QUEUES = "lanes"  # a folder for each order queue
LOGS = "logs"  # the events of each job runner
OUTPUT = "output"  # what the scheduler captures of each job
CONTROL_LOG = "words.jsonl"
STANDING_ORDERS = "standing.json"
ATTEMPTS = "attempts"  # see `attempt_links`

# An order queue's folder.
CLAIMS = "claims"
JOB_SCRIPT = "job.sh"
JOB_CONFIG = "terms.json"
BOOKMARK = "bookmark"

# The folder of a job that holds hosts for `reserve`.
HOLD_SCRIPT = "hold.sh"
HEARTBEAT = "alive"

# Beside the leases, under the campaign's root: the files of each git revision, and each attempt's own copies of them.
TREES = "work/trees"
TREE_COPIES = "work/copies"


def lease_folder(root: str, lease: str) -> str:
    return os.path.join(root, "work", "leases", lease)


def queue_folder(lease_path: str, queue: str) -> str:
    return os.path.join(lease_path, QUEUES, queue)
