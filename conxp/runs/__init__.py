"""A run: its settings, how it is prepared, and its folder."""
