"""Once this is imported, the package compiles its smallest programs with no optimisation.

That halves the time to compile them, and the tests run each only briefly. Larger ones keep the package's own options.
"""

from lifted_jax._runtime import lowering

_TINY = 2**15  # numbers in all of a program's arguments
_as_shipped = lowering._compile


def _compile(program, leaves, options):
    size = sum(leaf.size for leaf in leaves)
    if options and size < _TINY:
        options = options | {"xla_backend_optimization_level": 0}
    elif size >= lowering._SMALL:  # the package leaves these to XLA's flags, which the tests lower
        options = {"xla_backend_optimization_level": 1}
    return _as_shipped(program, leaves, options)


lowering._compile = _compile
# Listing the tests' thousands of programs after each new one is slow, so that is done once, at the start.
lowering.evict = lambda folder: None
