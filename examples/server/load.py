"""A load generator. Each client asks for a page, and asks again as soon as it has it."""

import argparse
import http.client
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit


def ask_until(url, deadline):
    """The latency of each request, in seconds."""
    latencies_s = []
    while time.perf_counter() < deadline:
        began = time.perf_counter()
        connection = http.client.HTTPConnection(url.netloc, timeout=10)
        connection.request("GET", url.path)
        response = connection.getresponse()
        response.read()
        connection.close()
        if response.status != 200:
            raise SystemExit(f"the server answered with the status {response.status}")
        latencies_s.append(time.perf_counter() - began)
    return latencies_s


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--clients", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=1)
    parser.add_argument("url", type=urlsplit)
    options = parser.parse_args()

    began = time.perf_counter()
    with ThreadPoolExecutor(options.clients) as pool:
        clients = [pool.submit(ask_until, options.url, began + options.seconds) for _ in range(options.clients)]
        latencies_s = [latency_s for client in clients for latency_s in client.result()]
    elapsed_s = time.perf_counter() - began

    for latency_s in latencies_s:
        print(f"latency {1000 * latency_s:.3f} ms")
    print(f"requests per second: {len(latencies_s) / elapsed_s:.1f}")


if __name__ == "__main__":
    main()
