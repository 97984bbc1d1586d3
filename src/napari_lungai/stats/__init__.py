"""Statistics: figures of merit, confidence intervals and hypothesis tests."""
