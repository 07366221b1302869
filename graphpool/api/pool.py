"""`graphpool.Pool`: compiling on Celery workers."""

from contextlib import suppress
from typing import Any, Self, Unpack

from graphpool.api.options import CompileOptions
from graphpool.api.result import Result
from graphpool.api.submission import Submission, prepare_submission
from graphpool.graphcore.errors import PoolError
from graphpool.scheduler.home import OnProgress
from graphpool.scheduler.pool.client import PoolClient


class Job:
    """One submission to a pool. It goes on whether or not anyone waits for it."""

    def __init__(self, client: PoolClient, job_id: str, submission: Submission) -> None:
        self.id = job_id
        self._client = client
        self._submission = submission

    def result(
        self,
        timeout: float | None = None,
        *,
        worker_wait: float | None = None,
        on_progress: OnProgress | None = None,
    ) -> Result:
        """Wait. It is a `PoolError` if `timeout` passes, or `worker_wait` with no live worker."""
        outcome = self._client.wait(
            self.id, timeout=timeout, worker_wait=worker_wait, on_progress=on_progress
        )
        return Result(self._submission, outcome)

    def cancel(self) -> None:
        """Give up this submission. Others that wait on the same work are not harmed."""
        self._client.cancel(self.id)


class Pool:
    """A connection to the pool at a Redis URL. Threads may share it."""

    def __init__(self, url: str) -> None:
        self._client = PoolClient(url)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._client.close()

    def submit(self, model: Any, **options: Unpack[CompileOptions]) -> Job:
        """Read the model and queue its compile. Weights never leave this machine."""
        submission = prepare_submission(model, options)
        return Job(self._client, self._client.submit(submission.job, submission.ticket), submission)

    def compile(
        self,
        model: Any,
        *,
        worker_wait: float = 10.0,
        on_progress: OnProgress | None = None,
        **options: Unpack[CompileOptions],
    ) -> Result:
        """Submit and wait. If the wait is given up, so is the submission."""
        job = self.submit(model, **options)
        try:
            return job.result(worker_wait=worker_wait, on_progress=on_progress)
        except (KeyboardInterrupt, PoolError):
            with suppress(PoolError):
                job.cancel()
            raise
