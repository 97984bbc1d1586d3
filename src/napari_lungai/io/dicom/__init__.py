"""Discovery and decoding of DICOM CT series."""
