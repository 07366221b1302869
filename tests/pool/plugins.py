"""Installing the passes of `trouble_passes.py` as a real plug-in package."""

import os
import sys
from contextlib import contextmanager
from pathlib import Path

from graphpool.graphcore.plugins import installed_plugins, plugin_version

_SOURCE = Path(__file__).with_name("trouble_passes.py")


def install(folder, *names, edit=""):
    """Returns the environment in which a process has the passes `names`.

    Each is a package of its own, and `edit` gives them all another version.
    """
    for name in names:
        (record := folder / f"{name}_pass-1.0.dist-info").mkdir(parents=True)
        (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}_pass\nVersion: 1.0")
        point = f"{name} = {name}_pass:{name.title()}"
        (record / "entry_points.txt").write_text(f"[graphpool.passes]\n{point}\n")
        (folder / f"{name}_pass.py").write_text(f"{_SOURCE.read_text()}# {edit}\n")
    path = filter(None, [str(folder), os.environ.get("PYTHONPATH")])
    return {"PYTHONPATH": os.pathsep.join(path)}


@contextmanager
def visible(folder):
    """This process has what was installed in `folder`."""
    sys.path.insert(0, str(folder))
    _forget()
    try:
        yield
    finally:
        sys.path.remove(str(folder))
        for module in folder.glob("*_pass.py"):
            sys.modules.pop(module.stem, None)
        _forget()


def _forget():
    installed_plugins.cache_clear()
    plugin_version.cache_clear()
