"""Follows lit, whose main process leads, and whose pool of workers runs the tests."""
