"""Connections to relays, and copying files over them."""
