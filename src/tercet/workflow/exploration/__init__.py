"""The steps of `tercet explore`."""
