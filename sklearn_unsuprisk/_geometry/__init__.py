"""Coordinates, neighbours and simple learners on rows that have been read."""
