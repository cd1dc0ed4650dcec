"""Nearly equal tables: the averaged model is solved by its counts, and the remainder is bounded on both sides."""
