"""Value types for scans, geometry, masks and findings, built on NumPy and SciPy."""
