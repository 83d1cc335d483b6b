"""Cutting a model into an encoder and a head, by what it computes."""
