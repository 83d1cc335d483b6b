"""From a classifier and its images to named concepts among its features."""
