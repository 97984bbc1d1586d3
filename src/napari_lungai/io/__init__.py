"""Reading and writing scans, annotations, tables and results."""
