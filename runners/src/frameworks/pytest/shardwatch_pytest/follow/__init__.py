"""Follows pytest and unittest wherever a user's line starts them.

`docs/design/following.md` says how the parts fit together.
"""
