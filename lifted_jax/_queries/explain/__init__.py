"""Why an atom is likely or not: the groundings or the factors that push it."""
