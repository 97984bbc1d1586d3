"""`lungai benchmark`: classifiers compared on labelled nodules by nested cross-validation."""
