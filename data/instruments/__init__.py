"""What is known of a product before any of its bars: its terms, its symbols, its calendar and its delivery."""
