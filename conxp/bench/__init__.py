"""Compare enumerators on the same oracles."""
