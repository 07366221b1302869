"""Splitting, merging and linking; the cache, the jobs and the VarManager."""
