"""Renders sample images, video clips and contact sheets."""
