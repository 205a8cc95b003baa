"""Density ratios, and outlier detection with them."""
