"""Rendering of results as HTML, text, CSV and figures."""
