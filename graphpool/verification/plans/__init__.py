"""Proving a memory plan. Nothing here imports the planner, so that no fault is made twice."""
