"""What is known of each value before the graph runs: types, symbolic dims, small values."""
