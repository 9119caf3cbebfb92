"""Handles on the lab's hosts and schedulers."""
