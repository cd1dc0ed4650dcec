"""One job, as a program: its settings come on stdin, and its result goes to the file that is named."""

import dataclasses
import json
import os
import sys
import threading
import warnings
from importlib.metadata import version
from platform import python_version

from lifted_jax._errors import InputError, InputWarning, Refusal, naming_keys, within_limits
from lifted_jax._formats.read import read
from lifted_jax._queries.inference import results
from lifted_jax._queries.posteriors import with_posteriors
from lifted_jax._runtime.cache import use_cache
from lifted_jax._runtime.clock import IMPORTED, Clock
from lifted_jax._runtime.code import code_digest
from lifted_jax._solve.controller import last
from lifted_jax._sweep.config import method_of, under
from lifted_jax._sweep.identity import Identities
from lifted_jax._sweep.syntax import Settings

_LISTED = 100_000  # a record has no marginals or assignment for a larger query


def run(job: Settings) -> Settings:
    clock = Clock(job["time_limit"], IMPORTED)
    source = under(job, "model.")
    with clock.timing("read"):
        # A file or the code may have changed since the sweep began.
        identity = Identities().of(job)
        if "example" in source:
            from lifted_jax import examples

            model = getattr(examples, source["example"])(**under(source, "options."))
        else:
            model = with_posteriors(read(source.pop("files"), **source), clock.remaining / 2)
    options = {key: job.get(key) for key in ("task", "gap", "max_entries", "seed")}
    result = last(results(model, method_of(job), clock, **options))  # pyright: ignore
    if result.stop == "interrupted":
        raise KeyboardInterrupt
    count = within_limits(lambda: len(result.marginals or result.assignment or ()))
    listed = not isinstance(count, Refusal) and count <= _LISTED
    result = result if listed else dataclasses.replace(result, marginals=None, assignment=None)
    return {"status": "done", "id": identity, "device": result.device, "result": result.to_dict()}


def _end_with_parent() -> None:
    while os.read(0, 4096):
        pass
    os._exit(1)


def main() -> None:
    job = json.loads(sys.stdin.readline())
    threading.Thread(target=_end_with_parent, daemon=True).start()
    use_cache()
    with (
        naming_keys(),
        warnings.catch_warnings(record=True, action="default", category=InputWarning) as caught,
    ):
        try:
            record: Settings = run(job)
        except InputError as error:
            record = {"status": "failed", "error": str(error)}
    record["warnings"] = [str(one.message) for one in caught or () if one.category is InputWarning]
    record["versions"] = {name: version(name) for name in ("lifted-jax", "jax", "jaxlib", "optax", "numpy")}
    record["versions"]["python"] = python_version()
    record["versions"]["code"] = code_digest()[:16]
    with open(sys.argv[1], "w", encoding="utf-8") as file:
        json.dump(record, file)
    os._exit(0)  # Python would wait for any compilation that the run has left behind


if __name__ == "__main__":
    main()
