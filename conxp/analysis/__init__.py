"""The paper's metrics and conxp's own, for a behaviour of a run."""
