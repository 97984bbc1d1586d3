"""Creation of a reader study from a protocol and scans."""
