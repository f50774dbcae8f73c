"""Checks that are too slow for the test suite. Each has a Make target."""
