"""Weights & Biases as a view of the run directories: live logging, later uploads and the saved workspace."""
