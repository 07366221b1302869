"""Sizes past which an input is refused. Each is far above real use."""

MAX_NODES = 10_000_000
"""Nodes in one model, after its local functions are inlined."""

MAX_NESTING = 64
"""Subgraphs within subgraphs, and function calls within function calls."""

MAX_RANK = 64
"""Dims of one tensor."""

MAX_BLOB_BYTES = 1 << 30
"""One message or stored blob, after decompression. Weights are never part of one."""
