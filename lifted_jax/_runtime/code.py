"""A name for this package's code, so that nothing that other code made is taken for its own."""

import hashlib
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parent.parent


@cache
def code_digest() -> str:
    """A hash of every source file. The version number would not do, since it outlives many changes."""
    sources = (path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py")))
    return hashlib.sha256(b"\0".join(sources)).hexdigest()
