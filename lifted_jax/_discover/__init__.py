"""Finding rules and their weights in data."""
