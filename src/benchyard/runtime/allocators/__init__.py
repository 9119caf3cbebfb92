"""Allocators get hosts, and give them back."""
