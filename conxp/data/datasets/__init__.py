"""Images from torch and Hugging Face data sets."""
