"""Scoring and export of a reader study's results."""
