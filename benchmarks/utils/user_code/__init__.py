"""Importing a user's Python file with its local modules, tracking them, and deciding whether to trust it."""
