"""File names on the command line."""

import os

from lifted_jax._errors import InputError
from lifted_jax._files import check_writable


def paths(given: tuple[str, ...]) -> list[str]:
    """Splits at commas, unless the whole is the name of a file."""
    return [path for text in given for path in ([text] if os.path.exists(text) else text.split(",")) if path]


def check_outputs(outputs: list[str], inputs: list[str]) -> None:
    taken = {os.path.realpath(path) for path in inputs}
    for path in outputs:
        check_writable(path)
        if os.path.realpath(path) in taken and (os.path.isfile(path) or not os.path.exists(path)):
            raise InputError("this run already uses the file; choose another name for the output", path)
        taken.add(os.path.realpath(path))
