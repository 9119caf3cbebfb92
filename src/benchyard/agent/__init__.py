"""What runs on hosts. Standard library only, Python 3.8 and later; it is shipped as one program.

The relay answers the controller and lives as long as the connection. It starts the agent, which outlives both:
the agent reads a log of orders, gives each to a worker process, and writes a log of events.
"""
