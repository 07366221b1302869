"""A whole pool on loopback, and the faults that can be done to it."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, suppress
from functools import partial

import psutil

import graphpool
from graphpool.scheduler.pool.client import PoolClient
from tests.chaos.submitter import patiently
from tests.pool.models import branching_model
from tests.support.environment import PROJECT
from tests.support.redis_servers import SentinelGroup
from tests.support.workers import Worker, wait_until

WORKERS, SLOTS, SUBMITTERS = 3, 2, 2
_WATCH_SECONDS = 60


class Farm:
    """Each fault is a method that takes the run's random numbers, and leaves the farm whole."""

    def __init__(self, folder, env):
        self._folder = folder
        self._env = os.environ | env | {"GRAPHPOOL_HOME": str(folder / "home")}
        self.journal = folder / "journal"
        self.recoveries = []
        """For each task of a killed worker, the seconds until it ran again."""
        self._threads = []
        self._frozen = set()

    def __enter__(self):
        with ExitStack() as self._stack:
            self.redis = self._stack.enter_context(SentinelGroup(self._folder / "redis"))
            self.client = self._stack.enter_context(PoolClient(self.redis.url))
            self._pool = self._stack.enter_context(graphpool.Pool(self.redis.url))
            self.workers = [self._start_worker() for _ in range(WORKERS)]
            self._submitters = [self._start_submitter() for _ in range(SUBMITTERS)]
            self._sent = [[] for _ in range(SUBMITTERS)]
            wait_until(lambda: len(self.client.workers()) == WORKERS)
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_):
        self.calm_down()
        self._stack.close()

    def submit(self, chance, job):
        index = chance.randrange(SUBMITTERS)
        self._sent[index].append(job)
        self._send(index, [job])

    def entries(self):
        lines = self.journal.read_text().splitlines(True) if self.journal.exists() else []
        return [json.loads(line) for line in lines if line.endswith("\n")]

    def calm_down(self):
        """Returns once frozen workers have woken and killed ones' tasks have run again."""
        while self._threads:
            self._threads.pop().join()

    def wait_for_submitters(self):
        for submitter in self._submitters:
            submitter.stdin.close()
        for submitter in self._submitters:
            assert submitter.wait(600) == 0

    def kill_child(self, chance):
        with suppress(psutil.NoSuchProcess, IndexError):
            chance.choice(self._busy_worker(chance).children()).kill()

    def kill_worker(self, chance):
        worker = self._worker_of_a_long_unit()
        # The main process alone, as the kernel would pick it, or the whole machine.
        worker.signal_group(signal.SIGKILL) if chance.random() < 0.5 else worker.process.kill()
        killed = time.monotonic()
        self._in_background(self._time_recovery, worker.name, killed)
        self.workers[self.workers.index(worker)] = self._start_worker()

    def freeze_worker(self, chance):
        worker = self._busy_worker(chance)
        self._frozen.add(worker)
        worker.signal_group(signal.SIGSTOP)
        # Shorter than a lease, or longer.
        self._in_background(self._thaw, worker, chance.choice([2, 11]))

    def restart_redis(self, chance):
        self._before_an_outage(chance)
        self.redis.restart_master(pause=chance.uniform(0, 1))

    def kill_master(self, chance):
        self._before_an_outage(chance)
        self.redis.fail_over(kill=True)

    def depose_master(self, chance):
        self._before_an_outage(chance)
        self.redis.fail_over(kill=False)

    def drop_connections(self, chance):
        self._busy_worker(chance)
        for _ in range(3):
            self.redis.ask(self.redis.master, "CLIENT", "KILL", "TYPE", "normal")
            time.sleep(chance.uniform(0, 0.5))

    def kill_submitter(self, chance):
        """Its successor submits what it had not, and leaves the rest to be fetched by id."""
        self._busy_worker(chance)
        index = chance.randrange(SUBMITTERS)
        self._submitters[index].kill()
        self._submitters[index].wait()
        self._submitters[index] = self._start_submitter()
        seen = {entry["number"] for entry in self.entries()}
        self._sent[index] = [job for job in self._sent[index] if job[0] not in seen]
        self._send(index, self._sent[index])

    def _before_an_outage(self, chance):
        self.redis.wait_for_replica()
        # One that finds no Redis as it starts exits, for a supervisor to start it again.
        wait_until(lambda: all("is ready" in worker.log() for worker in self.workers))
        self._busy_worker(chance)

    def _busy_worker(self, chance):
        """One that holds a lease, if any does within a moment."""
        awake = self._awake()
        chance.shuffle(awake)
        for _ in range(100):
            holders = set(self._leases().values())
            for worker in awake:
                if worker.name in holders:
                    return worker
            time.sleep(0.02)
        return awake[0]

    def _worker_of_a_long_unit(self):
        """Submits one, so that there is a recovery to time however idle the farm is."""
        model = branching_model(self._folder / "long.onnx", [0, 0])
        options = {"passes": "nap(seconds=2)", "cache": False, "priority": "high"}
        job = None

        def holder():
            nonlocal job
            if job is None or job.status().is_finished:
                job = self._pool.submit(model, **options)
            for task, name in self._leases().items():
                if task.startswith("unit:") and task.endswith(job.id):
                    return next((w for w in self._awake() if w.name == name), None)
            return None

        return wait_until(partial(patiently, holder), seconds=120)

    def _awake(self):
        return [worker for worker in self.workers if worker not in self._frozen]

    def _leases(self):
        """The worker of each running task."""
        ledger = self.client.ledger
        redis = ledger.connection.client

        def read():
            tasks = [task.decode() for task in redis.zrange(f"{ledger.prefix}leases", 0, -1)]
            return {task: self._worker_of(task) for task in tasks}

        return patiently(lambda: ledger.attempt(read))

    def _worker_of(self, task):
        """That of its latest attempt, or "" once it has ended."""
        ledger = self.client.ledger
        key = f"{ledger.prefix}task:{task}"
        return (
            ledger.attempt(lambda: ledger.connection.client.hget(key, "worker")) or b""
        ).decode()

    def _time_recovery(self, name, killed):
        stranded = {task for task, worker in self._leases().items() if worker == name}
        while stranded:
            time.sleep(0.1)
            seconds = time.monotonic() - killed
            for task in sorted(stranded):
                if patiently(partial(self._worker_of, task)) != name or seconds > _WATCH_SECONDS:
                    stranded.remove(task)
                    self.recoveries.append(seconds)

    def _thaw(self, worker, seconds):
        time.sleep(seconds)
        worker.signal_group(signal.SIGCONT)
        self._frozen.remove(worker)

    def _in_background(self, target, *arguments):
        self._threads.append(threading.Thread(target=target, args=arguments))
        self._threads[-1].start()

    def _send(self, index, jobs):
        stream = self._submitters[index].stdin
        stream.writelines(json.dumps(job) + "\n" for job in jobs)
        stream.flush()

    def _start_worker(self):
        command = [sys.executable, "-m", "graphpool", "worker", "--concurrency", str(SLOTS)]
        worker = Worker(command, self._env | {"GRAPHPOOL_POOL": self.redis.url}, PROJECT)
        self._stack.callback(self._stop_worker, worker)
        return worker

    def _stop_worker(self, worker):
        worker.process.terminate()
        (self._folder / f"worker-{worker.process.pid}.log").write_text(worker.log())
        worker.stop()

    def _start_submitter(self):
        command = [sys.executable, "-m", "tests.chaos.submitter", self.redis.url, self.journal]
        process = subprocess.Popen(
            command, env=self._env, cwd=PROJECT, stdin=subprocess.PIPE, text=True
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process
