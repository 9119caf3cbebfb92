"""Checksums of what is sent to a host, in our own form and in the one that the host can compute."""

import hashlib
import zlib

CONTENT_DIGITS = 32  # of a SHA-256, as an `Entry` has them
_REVERSED_BYTES = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class Cksum:
    """What `cksum` prints. POSIX's CRC is zlib's with the bits in the other order, over the bytes and their number."""

    def __init__(self) -> None:
        self._crc = 0xFFFFFFFF
        self._size = 0

    def update(self, data: bytes) -> None:
        self._crc = zlib.crc32(data.translate(_REVERSED_BYTES), self._crc)
        self._size += len(data)

    def text(self) -> str:
        size = self._size.to_bytes((self._size.bit_length() + 7) // 8, "little")
        crc = zlib.crc32(size.translate(_REVERSED_BYTES), self._crc)
        return str(int(f"{crc:032b}"[::-1], 2))


class FileChecksums:
    """Both checksums of one file, which is given piece by piece."""

    def __init__(self, host_has_sha256: bool) -> None:
        self._sha256 = hashlib.sha256()
        self._cksum = None if host_has_sha256 else Cksum()

    def update(self, data: bytes) -> None:
        self._sha256.update(data)
        if self._cksum:
            self._cksum.update(data)

    def ours(self) -> str:
        return self._sha256.hexdigest()[:CONTENT_DIGITS]

    def on_host(self) -> str:
        return self._cksum.text() if self._cksum else self._sha256.hexdigest()
