"""Interactive segmentation and scoring of edited masks."""
