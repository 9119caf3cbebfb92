"""Runs attempts through a scheduler: orders go into queues on a shared disk, and the jobs' logs come back.

Orders go out through `order_router` into `order_queues`, and `lease_jobs` keeps jobs there for them. The logs come in
through `inbox`, and `follower` passes them to `runner_events`. `runner_logs` decides when a job is over, `endings` what
that means, and `pending_results` gives the controller the results. `executor` puts the parts together.
"""
