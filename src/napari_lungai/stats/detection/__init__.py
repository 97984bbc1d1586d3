"""Detection statistics: mark matching, FROC and paired comparison."""
