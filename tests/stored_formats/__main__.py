"""`python -m tests.stored_formats` writes this release's fixtures. It needs redis-server."""

import shutil
import sys
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.stored_formats.versions import RELEASES
from tests.stored_formats.writing import write_fixtures

target = RELEASES / version("graphpool")
if target.exists():
    sys.exit(f"{target} exists. Raise the project's version, or delete it if it is unreleased.")
with TemporaryDirectory() as scratch:
    write_fixtures(Path(scratch, "fixtures"), Path(scratch))
    shutil.copytree(Path(scratch, "fixtures"), target)
print(f"wrote {target}")
