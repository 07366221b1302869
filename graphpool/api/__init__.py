"""The Python API. Its names are exported by `graphpool` itself."""
