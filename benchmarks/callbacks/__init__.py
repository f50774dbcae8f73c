"""Lightning callbacks and loggers of the engine."""
