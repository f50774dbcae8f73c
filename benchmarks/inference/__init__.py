"""Loading a trained run's model, predicting with it, and profiling it."""
