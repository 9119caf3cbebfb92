"""Copies and connections that are cut short."""

import asyncio
import os
import signal
import sys

import pytest

from benchyard.transport import transfer
from benchyard.transport.relay import ConnectionLostError, Relay, python_arguments


async def connect():
    return await Relay.start([sys.executable, *python_arguments()], "here")


async def copy_until_cut(source, target, place, cut):
    """Copy the folder `data`, with `cut` coming before its second piece is read."""

    async def reading(function, **arguments):
        if arguments["pieces"][0][1]:
            assert [name.startswith(".partial-") for name in os.listdir(place)] == [True]
            await cut()
        return await source(function, **arguments)

    with pytest.raises(ConnectionLostError):
        await transfer.copy(reading, "data", await transfer.listing(source, "data"), target, place, None)


@pytest.mark.parametrize("outward", [True, False])
def test_a_copy_whose_connection_ends_leaves_no_part_of_a_file(bench, outward):
    async def main():
        relay = await connect()
        ends = [transfer.here, transfer.there(relay)]
        await copy_until_cut(*(ends if outward else ends[::-1]), "copy", relay.close)

    bench.write("x" * 3_000_000, "data/big")
    asyncio.run(main())
    assert os.listdir("copy") == []


def test_the_next_copy_removes_what_a_killed_relay_had_half_received(bench):
    async def main():
        relay = await connect()

        async def kill():
            relay._process.kill()
            await relay.close()

        await copy_until_cut(transfer.here, transfer.there(relay), "copy", kill)
        assert len(os.listdir("copy")) == 1
        relay = await connect()
        entries = await transfer.listing(transfer.here, "data")
        await transfer.copy(transfer.here, "data", entries, transfer.there(relay), "copy", None)
        await relay.close()

    bench.write("x" * 3_000_000, "data/big")
    asyncio.run(main())
    assert os.listdir("copy") == ["big"]


def test_a_close_that_is_cancelled_still_waits_for_the_killed_process(bench, caplog):
    async def main():
        relay = await connect()
        relay._process.send_signal(signal.SIGSTOP)
        closing = asyncio.create_task(relay.close())
        await asyncio.sleep(0)
        closing.cancel()
        with pytest.raises(asyncio.CancelledError):
            await closing
        return relay._process.returncode

    assert asyncio.run(main()) == -signal.SIGKILL
    assert not caplog.records
