"""Starts a harness again after it has been lost, and never the script around it."""
