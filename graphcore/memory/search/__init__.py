"""Searches for less memory than the greedy planner finds: a better order, a tighter packing."""
