"""Classification statistics: ROC analysis and calibration."""
