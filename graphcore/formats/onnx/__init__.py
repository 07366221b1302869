"""ONNX models in and out."""

from graphpool.graphcore.formats.onnx.reader import read_model
from graphpool.graphcore.formats.onnx.source import OnnxSource

__all__ = ["OnnxSource", "read_model"]
