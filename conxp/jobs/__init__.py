"""Whole jobs, from a model and its images to what a command prints."""
