"""Evaluation of a system's output files against a reference standard."""
