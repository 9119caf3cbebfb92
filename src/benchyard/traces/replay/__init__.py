"""Playing a trace on a real scheduler."""
