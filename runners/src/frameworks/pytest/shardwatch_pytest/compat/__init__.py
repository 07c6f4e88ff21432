"""Keeps pytest's reporter and other plugins right, with a file for each."""
