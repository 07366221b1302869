"""A compile farm for machine-learning graphs."""
