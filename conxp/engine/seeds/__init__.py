"""The next set to explore: a minimal one by SAT, or the lightest by MaxSAT."""
