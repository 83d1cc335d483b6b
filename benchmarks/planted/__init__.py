"""Plant a cause in real images, train a model that learns it, and see whether conxp finds it."""
