#!/usr/bin/env bash
# Unpacks Debian's lmod and environment-modules, unless they are there, and prints their folder. See README.md.
# They are not installed: each would put itself into every login shell, and they conflict.
. "$(dirname "$0")/common.sh"
need lua5.3 lua-filesystem lua-json lua-posix lua-term tcl less
folder=$(realpath -m "${LAB_TOOLS:-$LAB_DIR/tools}/modules")
mkdir -p "${folder%/*}"
exec 9>"$folder.lock"
flock 9
if [ ! -e "$folder/installed" ]; then
    rm -rf "$folder"
    mkdir "$folder"
    cd "$folder"
    apt-get -qq download lmod environment-modules >&2
    for package in lmod environment-modules; do
        dpkg -x "$package"_*.deb "$package"
        own='/usr/share/(lmod|modules)|/etc/(lmod|environment-modules)|/usr/lib/[a-z0-9_-]+/(modulecmd|libtclenvmodules)'
        grep -rlIE "$own" "$package" | xargs sed -Ei "s#$own#$folder/$package&#g"
    done
    touch installed
fi
echo "$folder"
