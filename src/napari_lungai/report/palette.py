"""The colours of Okabe and Ito's palette, which colour-blind readers can tell apart."""

BLACK = "#000000"
BLUE = "#0072b2"
VERMILION = "#d55e00"
GREEN = "#009e73"
PURPLE = "#cc79a7"
ORANGE = "#e69f00"
SKY_BLUE = "#56b4e9"
YELLOW = "#f0e442"
GRAY = "#999999"

SERIES_COLORS = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY_BLUE)
"""The colours of a plot's series, in order."""
