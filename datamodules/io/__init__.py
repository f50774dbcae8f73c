"""Finds and decodes images, label maps, depth maps and text files."""
