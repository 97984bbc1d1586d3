"""Atomic writes and the user's data directory."""
