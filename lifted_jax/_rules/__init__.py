"""Rules as tensor algebra: each atom keeps a number, and a sum over groundings is a contraction."""
