"""Plug-in passes that change nothing. `plugins.install` makes a package of this file."""

import ctypes
import time
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from graphpool.passes import Pass


@dataclass(frozen=True)
class Nap(Pass):
    """Sleep, to stand in for a pass that keeps a core busy."""

    name: ClassVar[str] = "nap"
    seconds: float = 0.0

    def sweep(self, rewriter):
        time.sleep(self.seconds)


@dataclass(frozen=True)
class Trouble(Pass):
    """Add a line to the file `log`, then segfault, hang, exhaust memory or raise once."""

    name: ClassVar[str] = "trouble"
    how: str = ""
    log: str = ""

    def sweep(self, rewriter):
        if not self.how:
            return
        with Path(self.log).open("a") as log:
            log.write(f"{self.how}\n")
        if self.how == "segfault":
            ctypes.string_at(0)
        elif self.how == "hang":
            # Through PyDLL the call keeps the interpreter's lock, as native code may.
            for _ in range(120):  # A signal ends one sleep, and must not end the hang.
                ctypes.PyDLL(None).sleep(1)
        elif self.how == "once":
            assert len(Path(self.log).read_text().split()) > 1, "a passing fault"
        else:
            # Untouched pages count too, and are quick to get.
            _hoard = [bytes(32 << 20) for _ in range(64)]
