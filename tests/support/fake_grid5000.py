"""One site of the Grid'5000 API on the loopback interface, as far as its planning goes."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

SITE = "/stable/sites/nancy"


class Api:
    """`failures` are the (status, text) of the next answers. No page has more than `page` items, whatever is asked."""

    def __init__(self):
        self.clusters, self.nodes, self.failures, self.requests, self.page = [], {}, [], [], 500
        api = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                status, body = api.answer(self.path)
                self.send_response(status)
                self.send_header("Content-Type", "text/plain" if isinstance(body, str) else "application/json")
                self.end_headers()
                self.wfile.write((body if isinstance(body, str) else json.dumps(body)).encode())

            def log_message(self, *_):
                pass

        self._server = HTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}{SITE}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def add(self, cluster, count, **description):
        """Returns the nodes' names."""
        self.clusters.append({"uid": cluster, "exotic": False, **description})
        names = [f"{cluster}-{number}.nancy.invalid" for number in range(1, count + 1)]
        self.nodes |= {name: {"hard": "alive", "soft": "free", "reservations": []} for name in names}
        return names

    def occupy(self, nodes, start, walltime, queue="default"):
        running = start <= time.time()
        job = {"uid": 1, "user_uid": "someone", "walltime": walltime, "queue": queue, "scheduled_at": start}
        job |= {"state": "running" if running else "waiting", "started_at": start if running else 0}
        for name in nodes:
            self.nodes[name]["reservations"].append(job)
            if running:
                self.nodes[name]["soft"] = "busy_besteffort" if queue == "besteffort" else "busy"

    def answer(self, address):
        self.requests.append(address)
        if self.failures:
            return self.failures.pop(0)
        path, query = urlsplit(address).path, dict(parse_qsl(urlsplit(address).query))
        if path == f"{SITE}/clusters":
            offset, limit = int(query.get("offset", 0)), min(int(query.get("limit", 50)), self.page)
            items = self.clusters[offset : offset + limit]
            return 200, {"total": len(self.clusters), "offset": offset, "items": items, "links": []}
        prefixes = {f"{SITE}/clusters/{each['uid']}/status": f"{each['uid']}-" for each in self.clusters}
        prefix = {f"{SITE}/status": "", **prefixes}.get(path)
        if prefix is None:
            return 404, f"Cannot find resource {path}"
        nodes = {name: node for name, node in self.nodes.items() if name.startswith(prefix)}
        return 200, {"uid": int(time.time()), "nodes": nodes}
