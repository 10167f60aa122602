"""Maps of rows into a few dimensions."""
