"""Images, models and words: all that turns pictures into features and concepts into vectors."""
