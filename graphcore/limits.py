"""Sizes past which an input is refused, each far above real use, and the budgets of folding."""

MAX_NODES = 10_000_000
"""Nodes in one model, after its local functions are inlined."""

MAX_NESTING = 64
"""Subgraphs within subgraphs, and function calls within function calls."""

MAX_RANK = 64
"""Dims of one tensor."""

MAX_BLOB_BYTES = 1 << 30
"""One message or stored blob, after decompression. Weights are never part of one."""

MAX_LITERAL_BYTES = 1 << 14
"""A constant that travels by value, and how much larger than its operands a folded one may be."""

LARGE_WEIGHT_BYTES = 1 << 20
"""Above this, a weight that several nodes read is not folded into a copy for each."""
