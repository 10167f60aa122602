"""Decision trees with exact splits, and forests of them."""
