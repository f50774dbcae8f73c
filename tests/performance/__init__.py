"""Benchmarks against peers. `make speed` runs them; pytest does not."""
