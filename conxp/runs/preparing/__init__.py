"""From a model and its images to a run, in conxp's way or the paper's."""
