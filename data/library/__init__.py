"""Published trading rules, and what a market sees of its asset class. docs/library.md lists them."""
