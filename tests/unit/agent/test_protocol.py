"""The protocol is defined once, and both its ends keep to that definition."""

import inspect
import subprocess
import sys
import typing

import msgspec
import pytest

from benchyard.agent.protocol import events, layout, requests, version, wire
from benchyard.agent.relay.connection import ControllerConnection
from benchyard.agent.relay.handlers import Handlers
from benchyard.agent.relay.queue_folders import QueueFolders
from benchyard.transport.events import AgentEvent, AttemptEnded, decode_events

FOUND_OUT_BY_THE_CONTROLLER = {"job", "progressed", "dropped", "met_full_disk"}
STRUCTS = {struct.__struct_config__.tag: struct for struct in typing.get_args(AgentEvent)}


def keys_of(typed_dict):
    return typing.get_type_hints(typed_dict, localns={"NotRequired": typing.NotRequired}, include_extras=True)


DEFINED = {
    kind: keys_of(event)
    for event in typing.get_args(events.HostLogEvent) + typing.get_args(events.JobLogEvent)
    for kind in typing.get_args(keys_of(event)["is"])
}


def examples_of(hint):
    """A value for each alternative that a type allows."""
    origin = typing.get_origin(hint)
    arguments = typing.get_args(hint)
    if hint is events.SelfOrdered:
        return [{name: examples_of(own)[0] for name, own in keys_of(hint).items()}]
    if typing.is_typeddict(hint):
        return [{"is": "ended", "id": "a", "n": 1}]
    if origin is None:
        return [{str: "text", int: 3, float: 0.5, bool: True, type(None): None, typing.Any: "text"}[hint]]
    if origin is typing.Literal:
        return list(arguments)
    if origin is list:
        return [examples_of(arguments[0])]
    if origin is tuple:
        return [[examples_of(argument)[0] for argument in arguments]]
    if origin is dict:
        return [{"key": examples_of(arguments[1])[0]}]
    return [example for argument in arguments for example in examples_of(argument)]  # a union, or NotRequired


def test_the_controller_reads_every_kind_of_event_and_no_other():
    assert STRUCTS.keys() == DEFINED.keys()


@pytest.mark.parametrize("kind", DEFINED)
def test_the_controller_reads_just_the_keys_that_an_event_has(kind):
    fields = {field.encode_name for field in msgspec.structs.fields(STRUCTS[kind])}
    if STRUCTS[kind] is AttemptEnded:
        fields -= FOUND_OUT_BY_THE_CONTROLLER
    assert fields == DEFINED[kind].keys() - {"is"}


@pytest.mark.parametrize("kind", DEFINED)
def test_the_controller_accepts_every_value_that_an_event_may_have(kind):
    keys = {name: hint for name, hint in DEFINED[kind].items() if name != "is"}
    required = [name for name, hint in keys.items() if typing.get_origin(hint) is not typing.NotRequired]
    shortest = {"is": kind, **{name: examples_of(keys[name])[0] for name in required}}
    variants = [shortest]
    for name, hint in keys.items():
        variants += [{**shortest, name: example} for example in examples_of(hint)]
    for event in variants:
        assert [type(decoded) for decoded in decode_events(wire.encode(event))] == [STRUCTS[kind]], event


def test_a_damaged_line_and_an_unknown_event_are_skipped_and_an_unknown_key_is_ignored():
    lines = b'{"is":"ended","id":"a\n\n{"is":"newer"}\n{"is":"ended","id":"b","n":1,"newer":1}\n'
    assert decode_events(lines) == [AttemptEnded("b", 1)]


@pytest.mark.parametrize("name", [name for name, _ in inspect.getmembers(requests, inspect.isfunction)])
def test_the_relay_has_a_handler_for_every_request(name):
    assert callable(Handlers(ControllerConnection(), b"").find(name))


def test_an_agent_spends_no_time_on_the_modules_that_hold_only_types():
    roles = ["relay.server", "service.log_agent", "batch.job_runner", "service.monitor_process", "exec.activation"]
    imports = "".join(f"import benchyard.agent.{role};" for role in roles)
    done = subprocess.run([sys.executable, "-c", f"{imports} import sys; print(*sys.modules)"], capture_output=True)
    loaded = {name.rpartition(".")[2] for name in done.stdout.decode().split() if ".agent.protocol." in name}
    assert loaded == {
        "attempt_links",
        "enclosing",
        "folders",
        "layout",
        "order_queue",
        "program",
        "services",
        "requests",
        "version",
        "wire",
    }


class SilentConnection:
    def notify(self, notice, data=b""):
        pass


@pytest.fixture
def open_batch_lease(tmp_path):
    queues = QueueFolders(SilentConnection())

    def open_lease():
        queues.open("id", str(tmp_path), b"today's program")
        return queues

    yield open_lease
    queues.release("id")


def test_a_new_batch_lease_gets_the_version(tmp_path, open_batch_lease):
    open_batch_lease()
    assert version.read(layout.lease_folder(str(tmp_path), "id")) == version.VERSION


@pytest.mark.parametrize("written", [None, version.VERSION + 1])
def test_a_batch_lease_of_another_version_can_be_stopped_but_takes_no_orders(tmp_path, open_batch_lease, written):
    folder = tmp_path / "work/leases/id"
    folder.mkdir(0o700, parents=True)
    (folder / layout.PROGRAM).write_text("its own program")
    if written:
        (folder / layout.VERSION_FILE).write_text(str(written))
    queues = open_batch_lease()
    with pytest.raises(ValueError, match="another version of benchyard"):
        queues.append_orders("id", "queue", wire.encode({"do": "run"}))
    queues.append_control("id", wire.encode({"do": "stop"}))
    assert wire.decode((folder / layout.CONTROL_LOG).read_bytes()) == [{"do": "stop"}]
    assert (folder / layout.PROGRAM).read_text() == "its own program"
