"""Outlier detection on raw documents."""
