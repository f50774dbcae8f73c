"""Run specifications, results, and the run directory that stores them."""
