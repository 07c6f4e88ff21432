"""Runs a script's checks in a report's page, in Chromium, and prints what it tells.

Usage: python3 -m browser PAGE SCRIPT WIDTH [served]
"""

import functools
import html
import http.server
import os
import re
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

PRELUDE = Path(__file__).with_suffix(".js").read_text()
ENDING = """
.then(() => tell("all held"), (error) => tell(error.stack))
.then(() => document.body.replaceChildren(`told:${told.join("\\n")}`));
"""

original, script, width, *is_served = sys.argv[1:]
page = Path(original).with_name("driven.html").resolve()
checks = f"{PRELUDE}(async () => {{ {Path(script).read_text()} }})(){ENDING}"
page.write_text(f"{Path(original).read_text()}<script>{checks}</script>")
address = page.as_uri()
if is_served:
    handler = http.server.SimpleHTTPRequestHandler
    files = functools.partial(handler, directory=page.parent)
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), files)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}/{page.name}"
with tempfile.TemporaryDirectory() as profile:
    options = [
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        f"--user-data-dir={profile}",
        f"--window-size={width},800",
        "--virtual-time-budget=600000",
        *(["--no-sandbox"] if os.getuid() == 0 else []),
    ]
    shown = subprocess.run(
        ["chromium", *options, "--dump-dom", address],
        capture_output=True,
        text=True,
        env={**os.environ, "TMPDIR": profile},
    )
found = re.search(r"<body>told:(.*)</body>", shown.stdout, re.S)
assert found, f"the script did not end: {shown.stderr}"
told = html.unescape(found[1])
assert told.endswith("all held"), told
print(told)
