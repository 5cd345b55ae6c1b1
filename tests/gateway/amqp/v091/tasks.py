"""The Celery application that test_frameworks.py runs a worker of."""

import os

from celery import Celery


def application(url):
    app = Celery("tasks", broker=url, backend="rpc://", set_as_current=False)
    app.conf.update(task_acks_late=True, worker_prefetch_multiplier=1)

    @app.task(name="add", shared=False)
    def add(first, second):
        return first + second

    @app.task(name="stubborn", bind=True, max_retries=3, shared=False)
    def stubborn(task, failures):
        if task.request.retries < failures:
            raise task.retry(exc=ValueError("not yet"), countdown=0.1)
        return task.request.retries

    return app


if __name__ == "__main__":
    application(os.environ["BROKER_URL"]).worker_main(
        ["worker", "--pool", "threads", "--concurrency", "1", "--loglevel", "info"]
    )
