#!/bin/bash
# slurm.sh SERVER [NODE...]: start this host's part of a Slurm that runs as you. A server with no nodes computes too.
set -eu
NODE_RANK=${NODE_RANK:-0}  # it is set only where a run has several hosts
hosts=("$@")
nodes=("${@:2}")
[ $# -gt 1 ] || nodes=("$1")
cd "$BENCHYARD_RUN_DIR"
private=$PWD/private
wait_for() {
    until "$@"; do
        [ $SECONDS -lt 90 ] || { echo "gave up on $*: see the logs in the run's folder" >&2; exit 1; }
        sleep 0.2
    done
}
all_idle() { [ "$(sinfo --noheader --format %T)" = idle ]; }

if [ "$NODE_RANK" = 0 ]; then
    mkdir -m 700 "$private"
    mungekey --keyfile "$private/key"
    cat >"$SLURM_CONF" <<END
Include policy.conf
SlurmctldHost=$(hostname -s)($1)
SlurmctldPort=$SERVER_PORT
SlurmdPort=$((SERVER_PORT + 1))
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthInfo=socket=$SOCKETS/munge
StateSaveLocation=$SOCKETS/state
SlurmctldPidFile=$private/server.pid
SlurmdPidFile=$private/%n.pid
SlurmdSpoolDir=$SOCKETS/spool
NodeName=$(IFS=,; echo "${nodes[*]}")
PartitionName=main Nodes=ALL Default=YES
END
    echo CgroupPlugin=cgroup/v1 >cgroup.conf # none is used, and looking for one may need root
    touch "$private/ready"
fi
wait_for test -e "$private/ready"

mkdir -m 700 "$SOCKETS" "$SOCKETS/spool"
# --force accepts a socket that only you can reach.
munged --foreground --force --key-file "$private/key" --socket "$SOCKETS/munge" \
    --pid-file "$SOCKETS/pid" --seed-file "$SOCKETS/seed" 2>"munged.$NODE_RANK.log" &
wait_for test -S "$SOCKETS/munge"

if [ "$NODE_RANK" = 0 ]; then slurmctld -D >slurmctld.log 2>&1 & fi
if [ "$NODE_RANK" != 0 ] || [ $# = 1 ]; then slurmd -D -N "${hosts[NODE_RANK]}" >"slurmd.$NODE_RANK.log" 2>&1 & fi
jobs -p >"$SOCKETS/daemons"
wait_for all_idle
