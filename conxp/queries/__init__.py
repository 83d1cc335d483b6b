"""Questions about one image that a listing cannot answer."""
