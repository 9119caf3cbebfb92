"""TEMPORARY: requests by strings, until all callers use `agent.protocol.requests`."""

from typing import Any

_YARD = {
    "open": ("open_queues",),
    "write": ("write_queue_files", "queue", "files"),
    "append": ("append_orders", "queue"),
    "revoke": ("revoke", "queue", "claims"),
    "owners": ("claim_owners", "queue", "claims"),
    "lagging": ("lagging_folders", "expected"),
    "start": ("start_job_runner", "script", "output", "secrets"),
    "forget": ("remove_job_files", "logs", "files"),
    "release": ("release_queues",),
}
_NAMES = {
    "front.read": "read_tails",
    "front.environment_for": "find_program",
    "lifeline.lay": "create_hold",
    "lifeline.bequeath": "run_on_exit",
    "files.listing": "list_files",
    "files.differing": "differing_files",
    "files.lacking": "lacking_files",
    "files.read": "read_pieces",
    "files.write": "write_pieces",
    "commands.enter": "enter_folder",
    "commands.place": "place_copy",
    "commands.start": "start_command",
    "commands.read": "read_command",
    "commands.end": "end_command",
    "commands.close": "close_commands",
    "commands.disown": "disown_commands",
}


def translate(op: str, data: Any, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    if op == "yard":
        op, *names = _YARD[fields["method"]]
        found = dict(zip(names, fields["arguments"], strict=True))
        if op == "append_orders" and not found["queue"]:
            op, found = "append_control", {}
        if op != "start_job_runner":
            found["lease"] = fields["lease"]
        if op == "open_queues":
            found["root"] = fields["root"]
        fields = found
    elif "arguments" in fields:
        name = fields.get("function") or fields["method"]
        op, fields = _NAMES.get(f"{op}.{name}", name), dict(fields["arguments"])
        fields.pop("changes", None)
    if data and (data[0] or op in ("append", "write_pieces")):
        fields["data"] = data[0]
    return op, fields


async def ask(call: Any, op: str, data: Any, fields: dict[str, Any]) -> Any:
    op, fields = translate(op, data, fields)
    result = await call(op, fields)
    if op == "open_queues":
        result["orders"] = [list(entry.values()) for entry in result["orders"]]
    return list(result.values()) if op == "execute" else result
