"""Plugins for questions about a suite, and for `bisect -- COMMAND`."""
