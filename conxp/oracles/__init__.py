"""Heads and erasers as batched oracles, and the closed form for linear heads."""

ERASERS = ("ortho", "splice", "leace")
