"""Hosts that have `sh` and its utilities, but no Python. The relay's and the agent's thinking is done on our side."""
