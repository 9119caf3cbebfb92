"""Hosts in memory: a stand-in relay, and behind it an agent whose runs only take virtual time."""

import asyncio
import json
import time

from benchyard.transport.relay import ConnectionLostError, Relay

_FACTS = {
    "cpus": 4,
    "memory_bytes": 1 << 30,
    "most_slots": 100,
    "address": "",
    "gpu_vendor": None,
    "gpu_variable": "CUDA_VISIBLE_DEVICES",
    "gpu_settings": {},
}


class ScriptedAgent:
    """The agent of one lease. It has one slot, and outlives connections."""

    def __init__(self, host, lease):
        self.host = host
        self.lease = lease
        self.settings = None
        self.orders = []  # all that it was given
        self.running = None
        self.is_gone = False
        self._queue = []
        self._log = b""
        self._relay = None
        self._timer = None

    def attach(self, relay, offset, settings):
        self._relay = relay
        self.settings = settings
        self._send_log(offset)
        if self.is_gone:
            self._send_gone()

    def write(self, kind, **fields):
        offset = len(self._log)
        self._log += json.dumps({"is": kind, **fields}).encode() + b"\n"
        self._send_log(offset)

    def _send_log(self, offset):
        if self._relay and not self._relay.has_ended and self._log[offset:]:
            self._relay.post({"notice": "events", "lease": self.lease, "offset": len(self._log)}, self._log[offset:])

    def _send_gone(self):
        if self._relay and not self._relay.has_ended:
            self._relay.post({"notice": "gone", "lease": self.lease, "gone": self.host.last_words, "full": False})

    def take(self, order):
        self.orders.append(order)
        if self.is_gone:
            return
        if order["do"] == "run":
            self._queue.append(order)
            self._start_next()
        elif order["do"] == "recall":
            self._queue.clear()
            held = [(self.running["id"], self.running["n"])] if self.running else []
            self.write("recalled", token=order["token"], held=held)
        elif order["do"] == "cancel" and self.running and self.running["id"] == order["id"]:
            self._end(cause="cancelled")

    def _start_next(self):
        if self.running or not self._queue:
            return
        self.running = self._queue.pop(0)
        self.host.begun.append(self.running["id"])
        self.write("began", id=self.running["id"], n=self.running["n"], time=_now())
        run_s = self.host.first_runs_s.pop(0) if self.host.first_runs_s else self.host.run_s
        self._timer = asyncio.get_running_loop().call_later(run_s, self._end, _now(), self.host.fails_with)

    def _end(self, started=None, cause=None):
        self._timer.cancel()
        order = self.running
        self.running = None
        self.write("ended", id=order["id"], n=order["n"], started=started, ended=_now(), cause=cause)
        self._start_next()

    def stop(self):
        self._queue.clear()
        if self.running:
            self._end(cause="cancelled")
        self.kill()

    def kill(self):
        if self._timer:
            self._timer.cancel()
        self.running = None
        self.is_gone = True
        self._send_gone()


class ScriptedHost:
    """A host or a front end. Its runs take `first_runs_s`, and after those `run_s` each."""

    def __init__(self, name):
        self.name = name
        self.run_s = 10.0
        self.first_runs_s = []
        self.fails_with = None  # the cause with which its runs end
        self.failure = None  # the error with which connections fail
        self.last_words = ""  # if set, each agent ends at once with them
        self.agents = {}  # by lease, until it is released
        self.begun = []  # the ids of runs
        self.tried_at = []  # the times of connections
        self.control = []  # on a front end: the lines of the control log
        self.relay = None

    @property
    def agent(self):
        """The latest."""
        return list(self.agents.values())[-1]

    async def connect(self):
        self.tried_at.append(asyncio.get_running_loop().time())
        await asyncio.sleep(0.01)
        if self.failure:
            raise self.failure
        self.relay = ScriptedRelay(self)
        return self.relay

    def cut_off(self):
        """Until `failure` is set to None."""
        self.failure = ConnectionLostError(f"{self.name}: no route")
        if self.relay:
            self.relay.end()

    def add_agent(self, lease):
        self.agents[lease] = ScriptedAgent(self, lease)
        return self.agents[lease]


class ScriptedRelay(Relay):
    """Its `on_` methods are the requests. It has no files, so it answers all others with None."""

    def __init__(self, host):
        super().__init__()
        self._host = host

    async def _call(self, op, arguments):
        await asyncio.sleep(0)
        if self.has_ended:
            raise self.dropped()
        return self._send(op, arguments)

    def _send(self, op, arguments):
        handler = getattr(self, f"on_{op}", None)
        return handler(**arguments) if handler else None

    def dropped(self):
        return ConnectionLostError(f"{self._host.name}: the link is cut")

    async def close(self):
        self.end()

    def on_facts(self, **_):
        return {**_FACTS, "hostname": self._host.name, "machine": self._host.name, "gpus": []}

    def on_time(self):
        return time.time()

    def on_area(self, **_):
        return {"area": "/area"}

    def on_attach(self, lease, new, offset, settings, **_):
        agent = self._host.add_agent(lease) if new else self._host.agents[lease]
        agent.attach(self, offset, settings)
        if self._host.last_words:
            agent.kill()

    def on_append(self, lease, data):
        for line in data.splitlines():
            if line:
                self._host.agents[lease].take(json.loads(line))

    def on_stop(self, lease, force):
        self._host.agents[lease].stop()

    def on_release(self, lease):
        del self._host.agents[lease]

    def on_login(self):
        return {"user": "bob", "environment": {}}

    def on_open_queues(self, **_):
        return {"stopped": False, "orders": []}

    def on_append_control(self, data, **_):
        self._host.control.append(json.loads(data))

    def on_read_tails(self, **_):
        return {}


def _now():
    return 1_800_000_000 + asyncio.get_running_loop().time()
