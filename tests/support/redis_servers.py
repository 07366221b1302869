"""Redis servers that a test owns, each on a free loopback port."""

import shutil
import socket
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import quote, urlencode

import redis
from fakeredis import TcpFakeServer

from tests.support.environment import missing
from tests.support.workers import wait_until


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def has_real_redis():
    return shutil.which("redis-server") is not None


class RedisServer:
    """A real `redis-server` with its files in `folder`. `options` are its command-line options.

    With `tls`, the result of `certificates`, it speaks only TLS and asks for a client certificate.
    """

    _READY = "Ready to accept connections"

    def __init__(self, folder, *options, tls=None):
        if not has_real_redis():
            missing("redis-server is not on PATH")
        folder.mkdir(parents=True, exist_ok=True)
        self.folder, self.options, self.tls = folder, options, tls
        self.port = self.process = None

    @property
    def url(self):
        if self.tls:
            return f"rediss://127.0.0.1:{self.port}/0?{urlencode(self.tls)}"
        return f"redis://127.0.0.1:{self.port}/0"

    def client(self, **options):
        return redis.Redis.from_url(self.url, socket_timeout=30, protocol=2, **options)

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

    def _command(self):
        return ["redis-server", *self._listening(), "--save", "", *self.options]

    def _listening(self):
        if not self.tls:
            return ["--bind", "127.0.0.1", "--port", str(self.port)]
        return [
            *("--bind", "127.0.0.1", "--port", "0", "--tls-port", str(self.port)),
            *("--tls-ca-cert-file", self.tls["ssl_ca_certs"], "--tls-replication", "yes"),
            *("--tls-cert-file", self.tls["ssl_certfile"]),
            *("--tls-key-file", self.tls["ssl_keyfile"]),
        ]

    def _launch(self):
        with self._log.open("w") as log:
            self.process = subprocess.Popen(self._command(), cwd=self.folder, stdout=log)
        deadline = time.monotonic() + 30
        while self.process.poll() is None and time.monotonic() < deadline:
            if self._READY in self._log.read_text():
                return True
            time.sleep(0.01)
        self.kill()
        return False


class _Sentinel(RedisServer):
    _READY = "+monitor"

    def _command(self):
        (self.folder / "sentinel.conf").write_text("\n".join([*self.options, ""]))
        return ["redis-server", "sentinel.conf", "--sentinel", *self._listening()]


class SentinelGroup:
    """A master and a replica with append-only files, and one Sentinel that watches them."""

    NAME = "pool"

    def __init__(self, folder, *, password=None, tls=None, down_after=2.0):
        self._folder, self._password, self._tls = folder, password, tls
        self._down_after = down_after

    def __enter__(self):
        with ExitStack() as stack:
            options = ["--appendonly", "yes", "--repl-diskless-sync-delay", "0"]
            if self._password:
                options += "--requirepass", self._password, "--masterauth", self._password
            self.master, self.replica = (
                stack.enter_context(RedisServer(self._folder / name, *options, tls=self._tls))
                for name in ("first", "second")
            )
            self._follow()
            lines = [
                f"sentinel monitor {self.NAME} 127.0.0.1 {self.master.port} 1",
                f"sentinel known-replica {self.NAME} 127.0.0.1 {self.replica.port}",
                f"sentinel down-after-milliseconds {self.NAME} {round(self._down_after * 1000)}",
                f"sentinel failover-timeout {self.NAME} 3000",
            ]
            if self._password:
                lines += [f"requirepass {self._password}"]
                lines += [f"sentinel auth-pass {self.NAME} {self._password}"]
            sentinel = _Sentinel(self._folder / "sentinel", *lines, tls=self._tls)
            self.sentinel = stack.enter_context(sentinel)
            self.wait_for_replica()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    @property
    def url(self):
        options = dict(self._tls or {})
        login = ""
        if self._password:
            options["sentinel_password"], login = self._password, f":{quote(self._password, '')}@"
        scheme = "rediss" if self._tls else "redis"
        query = f"?{urlencode(options)}" if options else ""
        return f"{scheme}+sentinel://{login}127.0.0.1:{self.sentinel.port}/{self.NAME}{query}"

    def ask(self, server, *command):
        with server.client(password=self._password) as client:
            return client.execute_command(*command)

    def fail_over(self, *, kill, linger=2.0):
        """The master is killed and comes back as the replica, or is deposed and lingers as one."""
        self.wait_for_replica()
        if kill:
            self.master.kill()
        else:
            wait_until(self._ask_for_a_failover)
        wait_until(lambda: self._named_master() == self.replica.port, seconds=90)
        self.master, self.replica = self.replica, self.master
        if kill:
            self.replica.start_again()
        else:
            time.sleep(linger)
        # Sentinel would do this too, but only after some ten seconds.
        self._follow()

    def restart_master(self, pause):
        self.master.kill()
        time.sleep(pause)
        self.master.start_again()

    def wait_for_replica(self):
        def is_in_step():
            if self._named_master() == self.replica.port:  # Sentinel has failed over unasked.
                self.master, self.replica = self.replica, self.master
                self._follow()
            with suppress(redis.BusyLoadingError):
                return self.ask(self.replica, "ROLE")[3:4] == [b"connected"]

        wait_until(is_in_step, seconds=90)

    def _follow(self):
        self.ask(self.replica, "REPLICAOF", "127.0.0.1", self.master.port)

    def _named_master(self):
        return int(self.ask(self.sentinel, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.NAME)[1])

    def _ask_for_a_failover(self):
        with suppress(redis.ResponseError):  # It has yet to see that the replica is fit.
            return self.ask(self.sentinel, "SENTINEL", "FAILOVER", self.NAME)


def certificates(folder):
    """A new authority, and its certificate for 127.0.0.1, as the options of a `rediss://` URL."""
    if shutil.which("openssl") is None:
        missing("openssl is not on PATH")
    folder.mkdir(parents=True, exist_ok=True)
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 2"
    for options in (
        "-subj /CN=authority -keyout ca.key -out ca.crt -addext keyUsage=keyCertSign",
        "-subj /CN=pool -keyout pool.key -out pool.crt -CA ca.crt -CAkey ca.key "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ):
        subprocess.run(f"{request} {options}".split(), cwd=folder, check=True, capture_output=True)
    names = {"ssl_ca_certs": "ca.crt", "ssl_certfile": "pool.crt", "ssl_keyfile": "pool.key"}
    return {option: str(folder / name) for option, name in names.items()}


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
