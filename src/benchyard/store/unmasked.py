"""The folders of needed runs have their secrets back while the runs that need them are under way.

Those runs must read what was written, at the path where it was written. Each such folder is first listed in
`work/unmasked/`, with where its secrets stand, so that any later controller can mask it again without the values.
"""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

import msgspec

from benchyard.agent.files import masking
from benchyard.agent.files.secrets import Secrets
from benchyard.agent.protocol import folders
from benchyard.model.plan import digest
from benchyard.store import access


class _UnmaskedFile(msgspec.Struct):
    # Relative to the results, and in hexadecimal, since a file's name need not be text.
    path: str
    size: int
    mtime_ns: int
    # The length of each secret, with the offsets at which it stands.
    places: list[tuple[int, list[int]]]


class _UnmaskedFolder(msgspec.Struct):
    folder: str
    files: list[_UnmaskedFile]


def _listing_path(results: Path, folder: str) -> Path:
    return results / "work" / "unmasked" / f"{digest(folder.encode())}.json"


def is_listed(results: Path, folder: str) -> bool:
    return _listing_path(results, folder).exists()


def patches_for(results: Path, folder: str, values: Mapping[str, str]) -> tuple[dict[str, masking.Patches], list[str]]:
    """What gives each file its content back, and why that cannot be done for some logs.

    Raises UnmaskingError for any other file. Logs are exempt, since few runs read those of the runs that they need.
    """
    patches: dict[str, masking.Patches] = {}
    problems: list[str] = []
    if access.leads_out(results, folder):
        return patches, problems
    notes = masking.MaskNotes(str(results / folder))
    secrets = Secrets(values)
    for path in notes.candidates():
        try:
            file_patches = notes.patches(path, secrets)
            if file_patches:
                patches[path] = file_patches
        except masking.UnmaskingError as error:
            problem = f"{path} holds {error}"
            if not folders.is_log(os.path.basename(path)):
                raise masking.UnmaskingError(problem) from None
            problems.append(problem)
    return patches, problems


def unmask(results: Path, folder: str, values: Mapping[str, str]) -> list[str]:
    """Put a folder's secrets back. Returns and raises as `patches_for` does."""
    listing = _listing_path(results, folder)
    if listing.exists():
        return []  # an earlier controller did, and left runs that read it
    patches, problems = patches_for(results, folder, values)
    if patches:
        files = []
        for path, file_patches in patches.items():
            status = os.lstat(path)
            places = [(len(content), offsets) for content, offsets in file_patches]
            name = os.fsencode(os.path.relpath(path, results)).hex()
            files.append(_UnmaskedFile(name, status.st_size, status.st_mtime_ns, places))
        folders.write(str(listing), msgspec.json.encode(_UnmaskedFolder(folder, files)))
        for path, file_patches in patches.items():
            masking.overwrite(path, file_patches)
    return problems


def mask_again(results: Path, values: Mapping[str, str]) -> None:
    """Mask every listed folder."""
    for listing_path in (results / "work" / "unmasked").glob("*.json"):
        with contextlib.suppress(msgspec.DecodeError):
            listing = msgspec.json.decode(listing_path.read_bytes(), type=_UnmaskedFolder)
            for file in listing.files:
                _mask_if_unchanged(results, file)
            if values and not access.leads_out(results, listing.folder):
                masking.mask_folder(str(results / listing.folder), Secrets(values))  # what other runs wrote there
        listing_path.unlink()


def _mask_if_unchanged(results: Path, file: _UnmaskedFile) -> None:
    name = os.fsdecode(bytes.fromhex(file.path))
    if access.leads_out(results, name):
        return
    with contextlib.suppress(FileNotFoundError):
        status = os.lstat(results / name)
        if (status.st_size, status.st_mtime_ns) == (file.size, file.mtime_ns):
            masking.overwrite(str(results / name), [(b"*" * length, offsets) for length, offsets in file.places])
