"""Asking the model about real pictures: where a concept is, and what adding it does."""
