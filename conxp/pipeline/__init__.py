"""From a model and images to a `Run`, and from a `Run` to a folder and back."""
