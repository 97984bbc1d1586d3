"""Matplotlib figures. None uses pyplot, so none needs a display."""
