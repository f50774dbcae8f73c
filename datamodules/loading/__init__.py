"""LightningDataModules, samplers and augmentation."""
