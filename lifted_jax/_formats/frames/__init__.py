"""Tables as lists of atoms.

The layout follows from a table's shape, labels and dtypes. Its values never choose between two layouts: at most
they show that it could be either, and then it is refused.
"""
