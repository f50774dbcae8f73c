"""The base classes of models, with optimization, test-time augmentation and weight loading."""
