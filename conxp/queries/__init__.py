"""Questions about one image that a listing cannot answer, and the audit of any oracle."""
