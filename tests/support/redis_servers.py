"""Redis servers that a test owns, each on a free loopback port."""

import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager

import redis
from fakeredis import TcpFakeServer

from tests.support.environment import missing


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def has_real_redis():
    return shutil.which("redis-server") is not None


class RedisServer:
    """A real `redis-server` with its files in `folder`. `options` are its command-line options."""

    def __init__(self, folder, *options):
        if not has_real_redis():
            missing("redis-server is not on PATH")
        self.folder, self.options = folder, options
        self.port = self.process = None

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}/0"

    def __enter__(self):
        # Another test process may take the port between our probe and the server's bind.
        for _ in range(5):
            self.port = free_port()
            if self._launch():
                return self
        raise RuntimeError(self._log.read_text())

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def start_again(self):
        assert self._launch(), self._log.read_text()

    @property
    def _log(self):
        return self.folder / "redis.log"

    def _launch(self):
        command = ["redis-server", "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        with self._log.open("w") as log:
            self.process = subprocess.Popen([*command, *self.options], cwd=self.folder, stdout=log)
        deadline = time.monotonic() + 30
        while self.process.poll() is None and time.monotonic() < deadline:
            if "Ready to accept connections" in self._log.read_text():
                return True
            time.sleep(0.01)
        self.kill()
        return False


@contextmanager
def fake_redis_server():
    """Yields the URL of a fakeredis TCP server, which runs on threads of this process."""
    server = TcpFakeServer(("127.0.0.1", 0))
    server.daemon_threads = True
    thread = threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True)
    thread.start()
    try:
        yield f"redis://127.0.0.1:{server.server_address[1]}/0"
    finally:
        server.shutdown()
        server.server_close()
        thread.join()


def keys_of(url):
    """Every key on the server at `url`, whatever its prefix."""
    with redis.Redis.from_url(url.partition("?")[0]) as client:
        return sorted(key.decode() for key in client.scan_iter(count=1000))
