"""Hosts that have `sh` and its utilities, but no Python. The relay's and the agent's work is done on our side.

Such a host gets the same `DirectExecutor` as any other. `limits` lists what it cannot do. It gets no new features.
"""
