"""Batch sampling and loss functions for each network."""
