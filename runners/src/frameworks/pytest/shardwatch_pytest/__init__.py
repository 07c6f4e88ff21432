"""shardwatch's pytest plugins.

They ship inside the binary, and support pytest 7 to 9 on Python 3.9 and later.
"""

import os

PACKAGE = __name__
# The folder that shardwatch has added to PYTHONPATH.
SEARCH_FOLDER = os.path.dirname(os.path.dirname(__file__))
