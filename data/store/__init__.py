"""Built markets on disk: the cache, and which of its entries holds the market of some files."""
