"""Downloading, extracting and installing the built-in datasets."""
