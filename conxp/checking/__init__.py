"""Auditing monotonicity, and proving explanations again by other means."""
