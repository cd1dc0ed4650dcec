"""Where the tools' syntaxes conflict, and the syntaxes that are not read."""

import re
from collections.abc import Iterable

from lifted_jax._errors import InputError, warn
from lifted_jax._formats.lexicon import lines, unquoted
from lifted_jax._formats.mln.formula import Parsed, edited
from lifted_jax._formats.mln.vocabulary import Vocabulary
from lifted_jax._formats.source import Source

DIALECTS = ("alchemy", "tuffy", "lomrf", "pracmln")
_MARKED = re.compile(r"[(,]\s*\+?\?(\w+)")
_FOREIGN = {
    "WFOMC's syntax": re.compile(r"\\(?:forall|exists)\b|\)\s*(?:<?->|&)|^\w+\s*=\s*\d+$|~\w+\("),
    "Forclift's factor-graph (.fg) syntax": re.compile(r"^domain\s+\w+\s+\d+|^predicate\s+\w+$"),
}


def marked_variables(texts: Iterable[str]) -> set[str]:
    """The x of each `?x`."""
    return {name for text in texts if "?" in text for name in _MARKED.findall(unquoted(text))}


def standard_text(
    text: str, vocabulary: Vocabulary, place: str, dialect: str | None, marked: set[str]
) -> str:
    """A formula in Alchemy's syntax. Only pracmln writes `?x`, so a file with one needs no dialect."""
    pracmln = dialect == "pracmln" or (dialect is None and bool(marked))
    if (
        not pracmln
        and not marked
        and not (dialect is None and re.search("exist|forall", text, re.IGNORECASE))
    ):
        return text
    parsed = Parsed(text, vocabulary, place, pracmln, bool(marked))
    for word in sorted(marked & {new.strip('"') for _, new in parsed.edits if new[0] == '"'}):
        raise InputError(
            f"{word} is a constant here, since this file writes variables as ?{word}; add the ?, or quotes",
            place,
        )
    if parsed.reaches_far and not pracmln and dialect is None:
        warn(
            "the quantifier reaches to the end of this formula; if it ends at its bracket, use --dialect pracmln",
            place,
        )
    return edited(text, parsed.edits)


def refuse_foreign(source: Source) -> None:
    for line, text in lines(source):
        for name, sign in _FOREIGN.items():
            if sign.search(unquoted(text)):
                raise InputError(
                    f"this looks like {name}, which is not read; write it in Alchemy's, with ! ^ v => <=> "
                    "and declared predicates",
                    source.place(line),
                ) from None
