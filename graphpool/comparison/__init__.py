"""Comparing two models without running them."""
