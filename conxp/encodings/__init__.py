"""An oracle's question as a problem for a solver: CP-SAT, Z3, MaxSAT, or branch and bound."""
