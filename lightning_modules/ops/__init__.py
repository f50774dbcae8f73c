"""Tensor operations and layers that several models share."""
