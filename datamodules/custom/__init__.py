"""A user's directory as a dataset: inferred from its files, with `dataset.yaml` supplying the rest."""
