"""A web server with several worker processes. For each page it waits as if for a database, and then compresses it."""

import argparse
import gzip
import http.server
import os
import socketserver
import time

PAGE = "".join(f"<li>row {number}</li>\n" for number in range(1000)).encode()
DATABASE_S = 0.002


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = b"ok\n"
        if self.path != "/health":
            time.sleep(DATABASE_S)
            body = gzip.compress(PAGE)
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_request(self, code="-", size="-"):
        """A line for each request would only slow the server down."""


class Server(socketserver.TCPServer):
    request_queue_size = 128


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--port", type=int, required=True)
    options = parser.parse_args()

    server = Server((os.environ.get("SERVICE_HOST", "127.0.0.1"), options.port), Handler)
    print(f"listening on port {options.port} with {options.workers} workers", flush=True)
    for _ in range(options.workers - 1):
        if os.fork() == 0:
            break
    server.serve_forever()


if __name__ == "__main__":
    main()
