"""The commands for studying explanations, erasers and enumerators."""
