"""The Celery app, its tasks, and starting workers."""
