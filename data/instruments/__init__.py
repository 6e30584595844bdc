"""What is known of a product before any of its bars: its terms, symbols, calendar and delivery."""
