"""shardwatch's pytest plugins.

They ship inside the binary, and support pytest 7 to 9 on Python 3.9 and later.
"""
