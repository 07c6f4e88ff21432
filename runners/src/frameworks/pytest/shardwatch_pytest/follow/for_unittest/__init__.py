"""Follows unittest, which has no plugins, by wrapping a few of its methods."""

# unittest leaves the frames of modules with this name out of its tracebacks.
__unittest = True
