"""Loading, cutting and running classifiers."""
