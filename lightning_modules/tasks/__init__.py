"""Tasks: each declares a target field, a default loss, a decoding, metrics and a visualization."""
