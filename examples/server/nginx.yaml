# Load nginx with wrk. Both must be installed, and neither needs root.
params:
  workers: [1, 4]
  connections: [1, 8, 64, 256]

service: |
  cat > "$SERVICE_DIR/nginx.conf" <<EOF
  daemon off;
  pid nginx.pid;
  error_log stderr notice;
  worker_processes $WORKERS;
  events { worker_connections 1024; }
  http {
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
    uwsgi_temp_path temp; scgi_temp_path temp;
    server {
      listen $SERVICE_HOST:$SERVICE_PORT;
      location / { return 200 "hello"; }
    }
  }
  EOF
  PATH=$PATH:/usr/sbin exec nginx -p "$SERVICE_DIR" -c nginx.conf
env:
  WORKERS: ${{ workers }}

run: wrk -c ${{ connections }} -t 1 -d 2s --latency http://$SERVICE_HOST:$SERVICE_PORT/
parsers: [wrk]
repeat: 5
