"""Workload traces, the scheduling simulator, and the cluster logs that simulated and real runs share."""
