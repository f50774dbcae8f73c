"""`make speed ARGS=gpu`: whole `bench` runs from files on a GPU, beside their baselines."""
