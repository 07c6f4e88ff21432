"""`python3 -m check FILE CLAIM…` asserts each Python expression, in which `j` is the
file's JSON.
"""

import json
import sys

with open(sys.argv[1]) as file:
    data = json.load(file)
for claim in sys.argv[2:]:
    assert eval(claim, {"j": data}), (
        f"{claim} does not hold for {json.dumps(data)[:3000]}"
    )
