"""Runs attempts through a scheduler: orders go into queues on a shared disk, and the jobs' logs come back.

Orders go out through `order_router` into `order_queues`, and `lease_jobs` keeps jobs there for them. The logs come in
through `inbox`, and `follower` passes them to `runner_events`. `runner_logs` decides when a job is over, `endings` what
that means, and `pending_results` gives the controller the results. `executor` puts the parts together.

So that work goes on with no controller, `standing_orders` tells jobs what they may start by themselves, and
`standby_jobs` queues jobs ahead for that. What they have started waits in `taken_attempts` until the controller comes
to it. `handing_over` finds when a controller that does not stay may leave.
"""
