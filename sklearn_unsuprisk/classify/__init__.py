"""Classifiers that minimise the unsupervised risk."""
