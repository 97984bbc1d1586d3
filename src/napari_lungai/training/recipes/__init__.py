"""End-to-end training procedures."""
