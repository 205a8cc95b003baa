"""What all estimators share: batching, the skorch net, seeding and saved state."""
