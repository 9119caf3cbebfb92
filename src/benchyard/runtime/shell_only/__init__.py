"""Hosts that have `sh` and its utilities, but no Python. The relay's and the agent's work is done on our side."""
