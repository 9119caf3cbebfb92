"""Carrying out one attempt on one host, and measuring its command."""
