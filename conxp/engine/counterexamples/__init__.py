"""Looking for an erasure that flips: along the logits, or without them by learning the boundary."""
