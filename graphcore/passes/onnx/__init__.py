"""Passes on ONNX ops."""
