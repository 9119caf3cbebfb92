"""Performs the controller's actions: gets hosts, sends orders, and turns the agents' events into records."""
