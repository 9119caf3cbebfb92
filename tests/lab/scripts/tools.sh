#!/usr/bin/env bash
# Installs what the labs take from conda-forge, unless it is there, and prints its folder. See README.md.
# Usage: tools.sh kubernetes | apptainer
set -euo pipefail
case ${1:-} in
    kubernetes) packages=(kubernetes-{server,node,client}=1.34 etcd coredns) ;;
    apptainer) packages=(apptainer) ;;
    *) sed -n '3s/^# //p' "$0" >&2; exit 2 ;;
esac
folder=$(realpath -m "${LAB_TOOLS:-${LAB_DIR:-/var/tmp/benchyard-lab}/tools}/$1")
mkdir -p "${folder%/*}"
exec 9>"$folder.lock"
flock 9
if [[ $(cat "$folder/installed" 2>/dev/null) != "${packages[*]}" ]]; then
    rm -rf "$folder"
    micromamba create -qy -p "$folder" --override-channels -c conda-forge "${packages[@]}" >&2
    echo "${packages[*]}" >"$folder/installed"
fi
echo "$folder"
