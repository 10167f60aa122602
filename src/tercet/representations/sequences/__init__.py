"""Models of sequences, and the one inference along a chain that they share."""
