"""Registration of a prior scan and comparison with it."""
