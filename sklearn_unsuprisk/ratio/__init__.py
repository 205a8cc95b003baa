"""The deep density ratio, and importance weights."""
