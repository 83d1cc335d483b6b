"""What makes the model answer as it does, and what to do about it."""
