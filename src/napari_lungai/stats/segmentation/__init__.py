"""Segmentation statistics: overlap metrics and mask consensus."""
