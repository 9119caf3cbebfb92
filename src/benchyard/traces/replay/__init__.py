"""Playing a trace on a real scheduler. `session` is the way in, and `replayer` follows the jobs."""
