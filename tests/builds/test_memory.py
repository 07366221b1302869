"""What counts towards a build's memory limit."""

import subprocess
import sys

import pytest

from graphpool.scheduler.builds.process import _uses_more_than

FORKS = """
import os, sys
pages = b"x" * (64 << 20)
for _ in range(3):
    os.fork()
os.write(1, b".")
sys.stdin.read()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells which pages are shared")
def test_pages_that_forks_share_count_once():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", FORKS], start_new_session=True, **pipes) as leader:
        assert leader.stdout.read(8) == b"." * 8
        assert _uses_more_than(48 << 20, leader.pid)
        assert not _uses_more_than(256 << 20, leader.pid)
