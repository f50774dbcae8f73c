"""Validating a dataset's files, without torch."""
