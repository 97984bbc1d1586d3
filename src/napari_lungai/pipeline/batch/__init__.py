"""Batch analysis of many scans, locally or on a cluster."""
