"""Exporting an image model to ONNX, and verifying the file against torch."""
