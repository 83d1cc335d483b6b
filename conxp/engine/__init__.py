"""Enumerators over masks and batched oracles. Nothing here knows about models or erasers."""
