"""Risk models and guidelines: pure functions over plain values."""
