"""Training datasets and augmentation."""
