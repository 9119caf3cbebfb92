"""The append-only log that the journal, the sweeper and replay share."""

import os

import msgspec
import pytest

from benchyard.store.log import DamagedLine, Log


class Note(msgspec.Struct):
    """A record."""

    text: str


@pytest.fixture
def open_log(tmp_path):
    logs = []

    def open_one(content=None, **options):
        path = tmp_path / "notes.jsonl"
        if content is not None:
            path.write_bytes(content)
        logs.append(Log(path, msgspec.json.Decoder(Note), **options))
        return logs[-1]

    yield open_one
    for log in logs:
        log.close()


def texts(log):
    return [note.text for note in log.read()]


def test_reading_creates_no_file(open_log):
    log = open_log()
    assert texts(log) == []
    assert not log.path.exists()


def test_each_reading_gives_what_is_new(open_log):
    writer = open_log()
    reader = open_log()
    writer.append([Note("a"), Note("b")])
    assert texts(reader) == ["a", "b"]
    writer.append([Note("c" * 1_000_000)])
    assert texts(reader) == ["c" * 1_000_000]
    assert texts(reader) == []


def test_an_interrupted_reading_misses_nothing(open_log):
    log = open_log(b'{"text":"a"}\n{"text":"b"}\n')
    assert next(log.read()) == Note("a")
    assert "b" in texts(log)


def test_a_torn_line_is_not_read_and_does_not_spoil_the_next_record(open_log):
    log = open_log(b'{"text":"a"}\n{"te')
    assert texts(log) == ["a"]
    assert log.damaged == []
    log.append([Note("b")])
    assert texts(log) == ["b"]
    assert log.damaged == [DamagedLine(number=2, offset=13)]


def test_a_torn_line_can_be_cut_off(open_log):
    log = open_log(b'{"text":"a"}\n{"te')
    assert texts(log) == ["a"]
    log.cut_torn_line()
    assert log.path.read_bytes() == b'{"text":"a"}\n'


def test_a_write_that_fails_half_way_does_not_spoil_the_next_record(open_log, monkeypatch):
    log = open_log()
    write = os.write

    def write_half(descriptor, data):
        write(descriptor, data[:4])
        raise OSError("the disk is full")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="full"):
        patch.setattr(os, "write", write_half)
        log.append([Note("a")])
    log.append([Note("b")])
    assert texts(log) == ["b"]


def test_a_whole_record_after_a_block_of_zeros_is_kept(open_log):
    log = open_log(b'{"te\0\0\0{"text":"b"}\n', record_start=b'{"text":')
    assert texts(log) == ["b"]
    assert [line.number for line in log.damaged] == [1]
