"""CSV and Excel tables of marks, nodules and labels."""
