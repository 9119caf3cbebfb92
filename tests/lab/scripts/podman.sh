#!/usr/bin/env bash
# Real Podman, as root, in private namespaces with no route out. See README.md.
# Usage: podman.sh up | down | exec COMMAND...
set -euo pipefail
SELF=$(realpath "$0")
# shellcheck source=image.sh
source "${SELF%/*}/image.sh"
DIR=$LAB_DIR/podman

# Podman has no daemon, so whatever uses it must itself run in the box.
enter() {
    local pid cg
    pid=$(box_pid "$DIR") || die "not up"
    while read -r cg; do echo "$BASHPID" >"$cg/cgroup.procs"; done <"$DIR/cgroups"
    CONTAINERS_CONF=$DIR/containers.conf exec nsenter --target "$pid" -m -n -u -i -p -C --wdns="$PWD" -- "$@"
}

up() {
    box_stop "$DIR"
    need podman runc uidmap iproute2 procps tini
    build_images
    box_start "$DIR" "$(box_name podman)" bash "$SELF" _inside
    # Podman's default limits are above what a machine without CAP_SYS_RESOURCE may grant.
    printf '%s\n' '[containers]' 'default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]' \
        '[engine]' 'cgroup_manager = "cgroupfs"' 'events_logger = "file"' 'runtime = "runc"' >"$DIR/containers.conf"
    wait_for 30 test -e "$DIR/ready"
    (enter podman load -qi "$IMAGES/busybox.tar") >&2
}

case ${1:-} in
    up) up ;;
    down) box_stop "$DIR" ;;
    exec) enter "${@:2}" ;;
    _inside)
        box_enter "$DIR" podmanhost
        touch "$DIR/ready"
        exec sleep infinity
        ;;
    *) die "usage: up | down | exec COMMAND..." ;;
esac
