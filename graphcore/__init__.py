"""The IR, op facts, shapes, passes, memory rules and file formats. A plain library."""
