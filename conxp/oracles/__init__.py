"""Heads and erasers as batched oracles."""
