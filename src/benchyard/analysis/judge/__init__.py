"""From an attempt's output to its status and metrics."""
