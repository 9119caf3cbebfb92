"""Runs attempts through a scheduler: orders go into queues on a shared disk, and the jobs' logs come back.

Orders go out through `order_queues`, and `lease_jobs` keeps jobs there for them. What comes back passes through
`inbox`, `log_reader`, `runner_logs`, `endings` and `results`, in that order. `executor` puts the parts together.
"""
