"""Makes the user's own folder under a site's root, and checks it as a relay does, with `sh` alone."""

import os
import re
import stat

from benchyard.agent.files import permissions
from benchyard.agent.protocol import folders
from benchyard.agent.protocol.replies import Area
from benchyard.agent.rules.quoting import quote
from benchyard.runtime.shell_only.channel import ShellChannel
from benchyard.transport.relay import RemoteError

# Prints the root as it was named, and a NUL. Then, on a line each: the user's number, `ls` and `df` of the user's
# own folder, and its path with no links.
_MAKE_AREA = r"""
(umask o-w; mkdir -p -- "$top") && cd -- "$top" && printf "%s\0" "$PWD" || exit
cd -P . && user=$(id -u) && own=benchyard-$user || exit
mkdir -m 700 $own || [ -e $own ] || exit
echo $user; ls -dn $own; df -Pk $own | tail -n 1; printf %s "${PWD%/}/$own"
"""
# Places in the ten letters with which `ls -l` begins.
_OTHERS_WRITE = 8
_OTHERS_EXECUTE = 9


async def make_area(channel: ShellChannel, *, root: str | None, need_room: bool, alone: bool = False) -> Area:
    printed = await channel.text(f"top={_shell_word(root or '~/.cache')}{_MAKE_AREA}")
    named_root, _, rest = printed.partition("\0")
    user, listing, disk, path = rest.split("\n", 3)
    # A folder of the user's, to which neither the group nor others can write.
    if not re.match(rf"d....-..-.\S* +\d+ +{user} ", listing):
        raise ValueError(permissions.not_private(path))
    if not alone:
        for top in dict.fromkeys([named_root, os.path.dirname(path)]):
            if exposure := await _exposure(channel, top, int(user)):
                raise ValueError(exposure)
    # Some file systems give a size of 0, and then their free space means nothing.
    sizes = re.search(r" [1-9]\d* +\d+ +(?P<free_kb>\d+) +\d+%", disk)
    if not sizes:
        return {"area": path}
    free_bytes = 1024 * int(sizes["free_kb"])
    if need_room and free_bytes < folders.MIN_FREE_BYTES:
        raise RemoteError(f"{path}: No space left on device", "full")
    return {"area": path, "free_bytes": free_bytes}


def _shell_word(root: str) -> str:
    """The root with its ~ and its variables left for the host to expand, and all else quoted."""
    pieces = re.split(r"\$(\w+|\{\w+\})", re.sub(r"^~(?=/|$)", "${HOME}", root))
    word = quote(pieces[0])
    for variable, text in zip(pieces[1::2], pieces[2::2], strict=True):
        word += '"${' + variable.strip("{}") + '?}"' + quote(text)
    return word


async def _exposure(channel: ShellChannel, top: str, user: int) -> str | None:
    """How others could replace `top`, if they could. Of a link, its own owner counts, and its target's mode."""
    paths = permissions.way_to(top)
    asked = " ".join(f"{quote(path)} {quote(path + '/.')}" for path in paths)
    lines = (await channel.text(f'for path in {asked}; do ls -dn "$path" | head -n 1; done')).split("\n")[:-1]
    way = []
    for path, itself, target in zip(paths, lines[::2], lines[1::2], strict=True):
        owner = int(itself.split()[2])
        way.append((path, owner, _mode_for_others(target)))
    return permissions.exposure_of(way, user)


def _mode_for_others(listing: str) -> int:
    mode = 0
    if listing[_OTHERS_WRITE] == "w":
        mode |= stat.S_IWOTH
    if listing[_OTHERS_EXECUTE] in "xt":
        mode |= stat.S_IXOTH
    if listing[_OTHERS_EXECUTE] in "tT":
        mode |= stat.S_ISVTX
    return mode
