"""Reading what an attempt printed: its files, and the patterns, numbers and JSON in them."""
