"""Lowering of ONNX graphs to the few kinds of operation."""
