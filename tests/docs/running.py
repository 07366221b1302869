"""Runs a page's examples in order, in the working folder, as a reader would type them."""

import doctest
import os
import re
import shlex
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from click.testing import CliRunner

from graphpool.cli import main
from tests.support.environment import missing
from tests.support.redis_servers import free_port, has_real_redis
from tests.support.workers import wait_until

LANGUAGES = ("sh", "console", "python", "pycon")
_POOL = "redis://127.0.0.1:6379"
_SETTING_UP = re.compile(r"(?m)^(make|pip|python -m (tests|benchmarks))\b.*\n")
"""Such lines install things, or start the tests themselves."""
_NEEDS_A_SHELL = re.compile(r"(?m)^(?!graphpool |$)|[$&|<>]|^graphpool (up|worker) ")


def examples(page):
    return [block for block in page.blocks if block.is_run and block.language in LANGUAGES]


def commands(block):
    """The text to type, and the output that the page shows for it."""
    text = block.text.replace("\\\n", "")
    if block.language == "console":
        command, _, shown = text.removeprefix("$ ").partition("\n")
        return command, shown
    return re.sub(r"(?m)(^| +)# .*", "", _SETTING_UP.sub("", text)).strip(), None


def is_typed(block):
    return block.language in ("sh", "console") and bool(commands(block)[0])


def run_examples(page, monkeypatch, *, own_processes=False):
    names = {"__name__": __name__}
    with closing(_Terminal(monkeypatch, own_processes)) as terminal:
        for block in examples(page):
            where = f"{page}:{block.line}"
            if block.language == "python":
                exec(compile(terminal.with_our_pool(block.text), where, "exec"), names)
            elif block.language == "pycon":
                session = doctest.DocTestParser().get_doctest(block.text, names, where, None, 0)
                assert not doctest.DocTestRunner().run(session, clear_globs=False).failed, where
                names = session.globs
            elif is_typed(block):
                text, shown = commands(block)
                printed = terminal.type(text)
                if shown is not None:
                    agrees = doctest.OutputChecker().check_output(shown, printed, doctest.ELLIPSIS)
                    assert agrees, f"{where} printed:\n{printed}"


class _Terminal:
    """Plain `graphpool` lines run in this process, which is quicker. The rest go to one Bash."""

    def __init__(self, monkeypatch, own_processes):
        self._own_processes = own_processes
        self._monkeypatch = monkeypatch
        self._port = free_port()
        self._bash = None

    def with_our_pool(self, text):
        """An example never reaches a Redis that the test did not start."""
        assert set(re.findall(r"redis[\w+]*://[^/]*", text)) <= {_POOL}, text
        return text.replace(_POOL, f"redis://127.0.0.1:{self._port}")

    def type(self, text):
        text = self.with_our_pool(text)
        if self._own_processes or _NEEDS_A_SHELL.search(text):
            return self._in_bash(self._waiting_for_servers(text))
        printed = ""
        for line in text.splitlines():
            done = CliRunner().invoke(main, shlex.split(line)[1:], catch_exceptions=False)
            assert done.exit_code == 0, f"{line}\n{done.output}"
            printed += done.stdout
        return printed

    def _waiting_for_servers(self, text):
        """A reader gives `up` a terminal of its own, and sees a server start before typing on."""
        if "graphpool up" in text and not has_real_redis():
            missing("redis-server is not installed")
        wait = "do kill -0 $!; sleep 0.1; done"
        up = rf"\g<0> --port {self._port} >.url &\nuntil [ -s .url ]; {wait}"
        worker = rf'\1 2>.log &\nuntil grep -qs "is ready" .log; {wait}'
        text = re.sub(r"(?m)^graphpool up\b.*", up, text)
        return re.sub(r"(?m)^(graphpool worker .*) &$", worker, text)

    def _in_bash(self, text):
        if self._bash is None:
            path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
            self._bash = subprocess.Popen(
                ["bash", "-eu"], stdin=subprocess.PIPE, text=True, env=os.environ | {"PATH": path}
            )
            self._send("trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT")
        done = Path(".done")
        done.unlink(missing_ok=True)
        self._send(f"{{\n{text}\n}} </dev/null >.printed")
        self._send(f'printf %s "${{GRAPHPOOL_POOL-}}" >.pool; mv .pool {done}')
        wait_until(lambda: done.exists() or self._bash.poll() is not None, seconds=120)
        assert done.exists(), f"one of these failed:\n{text}"
        if pool := done.read_text():
            self._monkeypatch.setenv("GRAPHPOOL_POOL", pool)
        return Path(".printed").read_text()

    def _send(self, text):
        self._bash.stdin.write(text + "\n")
        self._bash.stdin.flush()

    def close(self):
        """Bash then stops the servers that it started."""
        if self._bash is not None:
            self._bash.terminate()
            self._bash.communicate()
