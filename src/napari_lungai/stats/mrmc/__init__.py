"""Multi-reader multi-case analysis of reader studies."""
