"""Compiling many models at once, and judging them against an earlier run."""
