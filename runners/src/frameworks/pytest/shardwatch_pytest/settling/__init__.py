"""Looks, after each test, at the GPU work that the test has left behind."""
