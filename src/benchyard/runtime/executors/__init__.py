"""Executors run attempts on the hosts of a lease."""
