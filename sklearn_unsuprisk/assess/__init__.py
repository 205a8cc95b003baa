"""Advice on a deployed model: what has changed, and which rows to label."""
