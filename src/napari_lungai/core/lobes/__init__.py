"""Segment the lungs into lobes along the fissures, without a network."""
