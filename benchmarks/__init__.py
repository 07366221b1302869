"""Whole-process comparisons of graphpool with other ONNX optimisers. Run `make bench`."""
