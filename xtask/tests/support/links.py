"""Checks that each link in the manual leads somewhere, and some link to each page."""

import re
import sys
from pathlib import Path

REPOSITORY = Path(sys.argv[1]).resolve()
MANUAL = set(REPOSITORY.glob("docs/**/*.md"))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), flags=re.M)
    return [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


broken = []
reached = set()
for page in [REPOSITORY / "README.md", REPOSITORY / "CHANGELOG.md", *MANUAL]:
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text()):
        target = (page.parent / path).resolve() if path else page
        reached.add(target)
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{page.name}: {path}#{anchor}")
assert not broken, "\n".join(broken)
assert MANUAL and reached >= MANUAL, MANUAL - reached
