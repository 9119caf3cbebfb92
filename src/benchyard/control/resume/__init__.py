"""Before the first order: which runs are wanted, and what to tell the user. `reuse.resume` does the reading."""
