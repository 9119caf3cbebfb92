"""Where a metric is read. Start at `read.py`."""
