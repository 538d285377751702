"""Results: reading, summarising, comparing and storing them."""
