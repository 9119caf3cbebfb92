"""What gives a controller its runs, at the start and while it is under way. `base` has the interface."""
