"""Sampling of network inputs and radiomics features from a scan."""
