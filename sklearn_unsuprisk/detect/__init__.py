"""The outlier detector for tables and images, and what the text detector shares with it."""
