"""Lung-RADS, Fleischner and BTS nodule management guidelines."""
