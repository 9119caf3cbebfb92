# Load a web server with more and more clients, and find what more workers gain.
#
# It needs only Python. nginx.yaml does the same with nginx and wrk.
params:
  workers: [1, 4]
  clients: [1, 4, 16]

# It names only `workers`, so the three numbers of clients share one server in each round.
service:
  run: python3 server.py --workers ${{ workers }} --port $SERVICE_PORT
  ready: {http: /health}

run: python3 load.py --clients ${{ clients }} --seconds 1 http://$SERVICE_HOST:$SERVICE_PORT/page
metrics:
  requests_s: {regex: 'requests per second: (\S+)', unit: req/s, better: higher}
  p99_ms: {regex: 'latency (\S+) ms', take: p99, unit: ms, better: lower}
repeat: 5
