"""Stands for PBS's daemons. It is the fake LSF's server, with PBS's cluster and commands."""

import os
import sys
from pathlib import Path

sys.path.insert(1, str(Path(__file__).resolve().parents[1] / "lsf"))

import pbs_commands
import server
from pbs_cluster import SERVER, PbsCluster

_NEED_THE_DAEMON = ("qsub", "qselect", "qstat", "qdel", "pbsnodes")


def answer(cluster, name, call):
    if cluster.settings.down and name in _NEED_THE_DAEMON and call.arguments != ["--version"]:
        return {"stderr": f"Connection refused\n{name}: cannot connect to server {SERVER} (errno=15010)\n", "code": 255}
    return getattr(pbs_commands, name)(cluster, call)


server.main(PbsCluster(os.environ["FAKE_LSF"]), answer)
