"""From what a strategy wants to what happened: the fills, and the tables and limits read from them."""
