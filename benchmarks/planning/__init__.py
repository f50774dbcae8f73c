"""Resolves a suite and command-line options into run specifications."""
