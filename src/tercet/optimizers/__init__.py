"""How to search for a good model."""
