"""The `lungai evaluate` commands."""
