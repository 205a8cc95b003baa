"""Training on the unsupervised risk."""
