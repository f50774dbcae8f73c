"""The dataset base classes and the built-in datasets."""
