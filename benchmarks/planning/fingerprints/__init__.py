"""Fingerprints of a result's inputs besides its settings: code, data, and files that arguments name."""
