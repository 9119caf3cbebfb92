"""The agent on one host: it gives orders their slots, and has its own processes carry them out."""
