"""The names under which a task's service shows: in environments, and in the results of runs."""

HOST_VARIABLE = "SERVICE_HOST"
PORT_VARIABLE = "SERVICE_PORT"
# Only the service itself gets these three.
DIR_VARIABLE = "SERVICE_DIR"
HOSTS_VARIABLE = "SERVICE_HOSTS"
RANK_VARIABLE = "SERVICE_RANK"
VARIABLES = (HOST_VARIABLE, PORT_VARIABLE, DIR_VARIABLE, HOSTS_VARIABLE, RANK_VARIABLE)

START_METRIC = "service_start_s"
SERVICE_CAUSE = "service"
