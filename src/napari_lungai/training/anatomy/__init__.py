"""Training the network that segments the lungs and masses."""
