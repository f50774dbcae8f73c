"""Starting the processes of runs: on this machine's devices, or as SLURM jobs."""
