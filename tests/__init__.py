"""Tests, benchmarks and manual checks."""
