"""Copies and connections that are cut short."""

import asyncio
import os
import signal
import sys

import pytest

from benchyard.transport import transfer
from benchyard.transport.agent_program import python_arguments
from benchyard.transport.boot import start_relay
from benchyard.transport.carrier import spawn
from benchyard.transport.relay import ConnectionLostError


async def start_python():
    return await spawn([sys.executable, *python_arguments()], "here")


async def connect():
    return await start_relay(await start_python())


async def copy_until_cut(source, target, place, cut):
    """Copy the folder `data`, with `cut` coming before its second piece is read."""

    class CutSource:
        async def ask(self, request, top, pieces):
            _, offset, _ = pieces[0]
            if offset:
                assert [name.startswith(".partial-") for name in os.listdir(place)] == [True]
                await cut()
            return await source.ask(request, top=top, pieces=pieces)

    with pytest.raises(ConnectionLostError):
        await transfer.copy(CutSource(), "data", await transfer.listing(source, "data"), target, place, None)


@pytest.mark.parametrize("outward", [True, False])
def test_a_copy_whose_connection_ends_leaves_no_part_of_a_file(bench, outward):
    async def main():
        relay = await connect()
        ends = [transfer.HERE, transfer.there(relay)]
        await copy_until_cut(*(ends if outward else ends[::-1]), "copy", relay.close)

    bench.write("x" * 3_000_000, "data/big")
    asyncio.run(main())
    assert os.listdir("copy") == []


def test_the_next_copy_removes_what_a_killed_relay_had_half_received(bench):
    async def main():
        carrier = await start_python()
        relay = await start_relay(carrier)

        async def kill():
            os.kill(carrier.pid, signal.SIGKILL)
            await relay.close()

        await copy_until_cut(transfer.HERE, transfer.there(relay), "copy", kill)
        assert len(os.listdir("copy")) == 1
        relay = await connect()
        entries = await transfer.listing(transfer.HERE, "data")
        await transfer.copy(transfer.HERE, "data", entries, transfer.there(relay), "copy", None)
        await relay.close()

    bench.write("x" * 3_000_000, "data/big")
    asyncio.run(main())
    assert os.listdir("copy") == ["big"]


def test_a_close_that_is_cancelled_still_waits_for_the_killed_process(bench, caplog):
    async def main():
        carrier = await start_python()
        relay = await start_relay(carrier)
        os.kill(carrier.pid, signal.SIGSTOP)
        closing = asyncio.create_task(relay.close())
        await asyncio.sleep(0)
        closing.cancel()
        with pytest.raises(asyncio.CancelledError):
            await closing
        return carrier.returncode

    assert asyncio.run(main()) == -signal.SIGKILL
    assert not caplog.records
