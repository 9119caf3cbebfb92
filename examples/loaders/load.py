"""Three ways to store and load one data set, and an epoch over it on any number of ranks.

Training shuffles, and sums a histogram over all ranks after each batch, as it would a gradient. Inference reads in
order, and sums once. The GPUs stay idle. Ranks find each other by the variables that torch.distributed reads.
"""

import argparse
import array
import io
import json
import mmap
import os
import random
import socket
import sys
import tarfile
import time
import zlib
from pathlib import Path

SAMPLES, SAMPLE_BYTES, SHARD, BATCH, BINS = 2400, 4096, 100, 50, 256


def sample(number):
    return random.Random(number).getrandbits(8 * SAMPLE_BYTES).to_bytes(SAMPLE_BYTES, "little")


class Files:
    """A file for each sample, as in an image folder."""

    def write(self, folder):
        for number in range(SAMPLES):
            (folder / f"{number}.bin").write_bytes(sample(number))

    def read(self, folder, share):
        for number in share(SAMPLES):
            yield (folder / f"{number}.bin").read_bytes()


class Shards:
    """Tar files that are read from end to end, as in WebDataset. Only their order is shuffled."""

    def write(self, folder):
        for shard in range(SAMPLES // SHARD):
            with tarfile.open(folder / f"{shard}.tar", "w") as tar:
                for number in range(shard * SHARD, (shard + 1) * SHARD):
                    member = tarfile.TarInfo(f"{number}.bin")
                    member.size = SAMPLE_BYTES
                    tar.addfile(member, io.BytesIO(sample(number)))

    def read(self, folder, share):
        for shard in share(SAMPLES // SHARD):
            with tarfile.open(folder / f"{shard}.tar", "r|") as tar:
                for member in tar:
                    yield tar.extractfile(member).read()


class Mapped:
    """One file of records, mapped into memory."""

    def write(self, folder):
        (folder / "all.bin").write_bytes(b"".join(map(sample, range(SAMPLES))))

    def read(self, folder, share):
        with open(folder / "all.bin", "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as records:
            for number in share(SAMPLES):
                yield records[number * SAMPLE_BYTES : (number + 1) * SAMPLE_BYTES]


class World:
    """The ranks, each connected to rank 0."""

    def __init__(self):
        self.rank, self.size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
        master = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        if self.rank == 0:
            with socket.create_server(("", master[1]), backlog=self.size) as server:
                self.peers = [server.accept()[0] for _ in range(self.size - 1)]
            return
        for _ in range(600):
            try:
                self.peers = [socket.create_connection(master)]
                return
            except OSError:
                time.sleep(0.1)
        sys.exit(f"rank {self.rank} cannot reach {master[0]}")

    def sum(self, own):
        if self.rank:
            self.peers[0].sendall(array.array("q", own))
        received = [array.array("q", peer.recv(8 * BINS, socket.MSG_WAITALL)) for peer in self.peers]
        if not all(len(each) == BINS for each in received):
            sys.exit(f"rank {self.rank} has lost another")
        if self.rank:
            return list(received[0])
        total = [count + sum(each[at] for each in received) for at, count in enumerate(own)]
        for peer in self.peers:
            peer.sendall(array.array("q", total))
        return total


def epoch(loader, folder, world, training):
    """How many samples of all ranks fell into each bin."""

    def share(count):
        order = random.Random(0).sample(range(count), count) if training else range(count)
        return order[world.rank * count // world.size : (world.rank + 1) * count // world.size]

    # Shares may differ in size, and every rank must take part in every sum.
    sums_left = SAMPLES // SHARD // world.size * SHARD // BATCH if training else 0
    bins = [0] * BINS
    for done, data in enumerate(loader.read(folder, share), 1):
        bins[zlib.crc32(data) % BINS] += 1
        if sums_left and done % BATCH == 0:
            world.sum(bins)
            sums_left -= 1
    return world.sum(bins)


def main():
    loaders = {"files": Files(), "shards": Shards(), "mapped": Mapped()}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["make", "training", "inference"])
    parser.add_argument("loader", choices=loaders)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    if options.mode == "make":
        options.folder.mkdir()
        loaders[options.loader].write(options.folder)
        return
    world = World()
    world.sum([0] * BINS)  # so that all begin together
    began = time.monotonic()
    bins = epoch(loaders[options.loader], options.folder, world, options.mode == "training")
    seconds = time.monotonic() - began
    if world.rank == 0:
        found = [at for at, count in enumerate(bins) for _ in range(count)]
        if found != sorted(zlib.crc32(sample(number)) % BINS for number in range(SAMPLES)):
            sys.exit("the ranks did not read each sample once")
        print(json.dumps({"ranks": len(world.peers) + 1, "samples_per_s": SAMPLES / seconds}))


main()
