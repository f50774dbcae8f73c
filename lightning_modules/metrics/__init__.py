"""Metrics and their confidence intervals. Only `per_image` imports torch, so `score` starts without it."""
