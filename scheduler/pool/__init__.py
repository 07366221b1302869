"""The pool home: jobs, their work and the cache, kept in Redis."""
