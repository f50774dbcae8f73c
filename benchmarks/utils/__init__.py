"""Utilities that import no other part of `benchmarks`."""
