"""A job's ID: a hash of all that its result depends on, which is its settings, its files and our code."""

import contextlib
import hashlib
import json
from functools import cache
from typing import Any

from lifted_jax._errors import InputError
from lifted_jax._formats.mln.includes import Includes
from lifted_jax._formats.source import Source, load
from lifted_jax._formats.uai import is_log
from lifted_jax._runtime.code import code_digest
from lifted_jax._sweep.syntax import Settings


def _hashed(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _content(source: Source) -> tuple[str, bool]:
    return hashlib.sha256(source.text.encode()).hexdigest(), is_log(source.name)


def _model_files(paths: tuple[str, ...]) -> list[Any]:
    """The contents of a job's model files, and of all that they include."""
    sources = load(paths)
    found: list[Any] = list(map(_content, sources))
    if any("include" in source.text for source in sources):
        # If they cannot be followed, the job fails with the reason, or the model is in another format.
        with contextlib.suppress(InputError):
            whole = Includes(sources)
            found += [_hashed([text for _, _, text in whole.statements]), *map(_content, whole.databases)]
    return found


class Identities:
    """Reads each file once, however many jobs name it. Where a file lies does not matter."""

    def __init__(self) -> None:
        self._model_files = cache(_model_files)
        self._file = cache(lambda path: _content(Source.load(path)))

    def of(self, job: Settings) -> str:
        contents = {
            "model.files": self._model_files(tuple(job.get("model.files", ()))),
            "model.evidence": list(map(self._file, job.get("model.evidence", ()))),
            "model.query": [self._file(q[1:]) if q[0] == "@" else q for q in job.get("model.query", ())],
        }
        return _hashed([job | {key: contents[key] for key in contents if key in job}, code_digest()])[:16]
