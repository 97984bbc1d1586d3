"""Reader studies: the protocol, blinded reading, merging, and the reference standard."""
