"""The log-odds of atoms given all the others, for ranking candidates."""
