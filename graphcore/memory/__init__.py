"""Tensor sizes and memory rules."""
