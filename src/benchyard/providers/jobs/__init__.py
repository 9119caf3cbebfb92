"""Submitting, tracking and cancelling jobs, on any scheduler."""
