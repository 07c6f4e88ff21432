"""Follows pytest, unittest and lit wherever a user's line starts them.

`docs/design/following.md` says how the parts fit together.
"""
