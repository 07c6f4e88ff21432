"""Plugins for questions about a suite."""
