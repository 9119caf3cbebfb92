"""Read, check and expand a campaign into a plan. Nothing here writes a file or starts a process."""
