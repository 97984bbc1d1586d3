"""Viewer state: the review session, viewport and job queue."""
