"""Finding users' own passes, and the version of their code, without importing them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING

from graphpool.graphcore.code_version import source_digest
from graphpool.graphcore.errors import PoolError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINT_GROUP = "graphpool.passes"


@cache
def installed_plugins() -> dict[str, EntryPoint]:
    """By the name of the pass, in order of name."""
    from importlib.metadata import entry_points

    found = {point.name.lower(): point for point in entry_points(group=ENTRY_POINT_GROUP)}
    return dict(sorted(found.items()))


@cache
def plugin_version(name: str) -> str:
    """A digest of the whole package that holds the pass, so editing a helper changes it too."""
    return source_digest(installed_plugins()[name].module.partition(".")[0])


def plugins_in(pipeline: str | None) -> dict[str, str]:
    """The version of each installed plug-in that a pipeline names."""
    if pipeline is None:
        return {}
    named = {name.strip().lower() for name in re.sub(r"\([^()]*\)", "", pipeline).split(",")}
    return {name: plugin_version(name) for name in installed_plugins() if name in named}


def require_plugins(versions: Mapping[str, str]) -> None:
    """Raise unless this process has the very plug-ins that the submitter had."""
    for name, version in versions.items():
        if name not in installed_plugins() or plugin_version(name) != version:
            raise PoolError(
                f"the worker lacks version {version[:12]} of the plug-in pass {name!r}: install "
                "the submitter's version on the workers and restart them"
            )
