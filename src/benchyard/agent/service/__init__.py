"""The agent process, which gives each order a slot and a worker."""
