"""What a model's outputs mean: which class or label each answers for, and when it says yes."""
