"""`plan --forecast`: how long the runs that are left would take on some number of hosts."""
