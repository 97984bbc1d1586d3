"""Accuracy and fairness of lung cancer screening strategies across groups of people."""
