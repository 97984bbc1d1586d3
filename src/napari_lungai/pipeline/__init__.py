"""The five stages from a scan to scored findings."""
