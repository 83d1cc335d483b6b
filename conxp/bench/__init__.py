"""Compare enumerators on the same oracles, and run the paper's experiment."""
