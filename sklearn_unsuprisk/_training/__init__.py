"""What all estimators share: batching, the skorch net and seeding."""
