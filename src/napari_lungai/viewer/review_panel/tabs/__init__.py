"""The tabs of the Lung Review panel."""
