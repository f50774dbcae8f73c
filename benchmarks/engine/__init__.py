"""What a run's process executes: training, evaluation and checkpoint I/O."""
