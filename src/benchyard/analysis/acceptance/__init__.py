"""Accepting a cluster: the same test on many hosts or pairs, and which hosts and links are at fault."""
