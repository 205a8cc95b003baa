"""Pretrained vectors for images."""
