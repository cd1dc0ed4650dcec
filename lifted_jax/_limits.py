"""Sizes past which input is refused before anything is allocated. docs/formats.md lists them."""

UNPACKED_BYTES = 2**30  # in one file
INCLUDE_DEPTH = 32
CONSTANTS = 10_000_000  # in all the ranges of a model
CLAUSES = 4096  # in the CNF of one formula, under Alchemy's semantics
NESTING = 100  # parentheses, negations, implications and quantifiers in one formula
ATOMS_PER_FORMULA = 200
COEFFICIENTS = 100  # their sum, in one cardinality constraint
EXPANSIONS = 200_000  # of one formula by + and *
TABLE_FORMULAS = 4096  # entries of a table given to `with_table`
GROUNDINGS = 20_000_000  # left undecided by the evidence, or met in one join
UNROLLED_RULES = 200_000  # atoms that derive each other, times their ground rules, if neither few nor narrow
VARIABLES = 20_000_000  # listed one by one
TABLE_ENTRIES = 50_000_000  # over all the distinct tables of a ground model
LITERALS = 60_000_000  # in the mean-field polynomial
RULE_ENTRIES = 40_000_000  # in one array or join of a rule's contraction
LISTED_ATOMS = 20_000_000  # in an array of marginals, a result file or a layer's inputs
SAMPLED_STATES = 500_000_000  # samples times the variables or atoms that are read at once
JOINT_ENTRIES = 2**20
RESCORED_ATOMS = 5_000  # whose log-odds go through a definition, so that each needs a world
RANKED_WORLDS = 100_000
RANKED_ENTRIES = 20_000_000  # in a layer whose best worlds are ranked, since each needs an index
ATOM_KEYS = 2**62  # ground atoms are numbered in int64
JOBS = 10_000  # in a sweep
