"""A model, its weights and its preprocessing, from wherever they are kept."""
