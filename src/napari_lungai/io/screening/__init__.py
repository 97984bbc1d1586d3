"""Screening cohort tables and settings."""
