"""Suites, settings, and the lookup of models and datasets."""
