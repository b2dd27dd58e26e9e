"""Exporting a fitted model as a compact one, in ONNX or C."""
