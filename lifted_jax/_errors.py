"""The errors that a user can put right."""

import importlib
import itertools
import numbers
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

# The arguments that a sweep's file has under `model` or `method`.
_KEYS = {name: f"model.{name}" for name in ("evidence", "query", "open", "closed", "semantics", "dialect")}
_KEYS |= {name: f"method.{name}" for name in ("ibound", "split", "schedule")}
_SPELLING = ContextVar("spelling", default="python")
_SHOWN = 6  # items of a container
T = TypeVar("T")


def argument(name: str, value: str | bool | None = None, flag: str | None = None) -> str:
    """An argument as this user would type it: `method="wmb"` in Python, `--method wmb`, or a sweep's `method=wmb`.

    Call it as the message is made, and not on import. `flag` is for one that is not named after the argument.
    """
    if _SPELLING.get() == "python":
        return f'{name}="{value}"' if isinstance(value, str) else f"{name}={value or ''}"
    if _SPELLING.get() == "keys":
        return _KEYS.get(name, name) + (f"={value}" if isinstance(value, str) else "")
    flag = flag or f"--{name.replace('_', '-')}"
    return f"{flag} {value}" if isinstance(value, str) else flag


def speaks_of_flags() -> bool:
    """Whether the user is at the command."""
    return _SPELLING.get() == "flags"


@contextmanager
def _spelling(kind: str) -> Iterator[None]:
    token = _SPELLING.set(kind)
    try:
        yield
    finally:
        _SPELLING.reset(token)


def naming_flags() -> AbstractContextManager[None]:
    """A context in which `argument` names options as flags, for a user of the command."""
    return _spelling("flags")


def naming_keys() -> AbstractContextManager[None]:
    """A context in which `argument` names options as keys, for the author of a sweep's file."""
    return _spelling("keys")


def shown(value: Any) -> str:
    """A user's value for a message: as they would type it if it is plain, and else by its type."""
    if isinstance(value, type):
        return f"the class {value.__name__}"
    if getattr(value, "shape", None) == () and getattr(value, "dtype", None) is not None:
        with suppress(TypeError):  # a tracer has no value
            value = value.item()
    if value is None or isinstance(value, str | bytes | numbers.Number):
        return repr(value)
    if not isinstance(value, dict | list | tuple | set):
        name = type(value).__name__
        name = "array" if name in ("ndarray", "ArrayImpl") else "traced value" if "Tracer" in name else name
        return f"{'an' if name[0] in 'aeiouAEIO' else 'a'} {name}"
    parts = [
        f"{shown(item)}: {shown(value[item])}" if isinstance(value, dict) else shown(item)
        for item in itertools.islice(value, _SHOWN)
    ]
    left, right = "[]" if isinstance(value, list) else "()" if isinstance(value, tuple) else "{}"
    return left + ", ".join(parts + ["..."] * (len(value) > _SHOWN)) + right


class InputError(ValueError):
    """Input that is wrong, contradictory, past a limit or beyond the chosen method."""

    def __init__(self, cause: str, place: str | None = None) -> None:
        super().__init__(f"{place}: {cause}" if place else cause)


class LimitError(InputError):
    """Input past a stated limit. A method that merely does not suit a model returns a `Refusal`."""


@dataclass(frozen=True)
class Refusal:
    """A refusal is the answer of a method that does not take a model, so that another may.

    Attributes:
        reason: A clause for the user, such as "the model is not pairwise". Any advice follows it after "; ".
    """

    reason: str

    def __str__(self) -> str:
        return self.reason

    def error(self) -> LimitError:
        """The error to raise when no other method is left."""
        return LimitError(self.reason)


def within_limits(build: Callable[..., T], *arguments: Any, **options: Any) -> T | Refusal:
    """What `build` gives, or a refusal if it meets a stated limit, as grounding a large model does.

    This is the boundary between code that checks a user's input and code that chooses among methods.
    """
    try:
        return build(*arguments, **options)
    except LimitError as error:
        return Refusal(str(error))


def accepted(answer: T | Refusal) -> T:
    """The answer of the last method that is left, whose refusal is therefore an error for the user."""
    if isinstance(answer, Refusal):
        raise answer.error()
    return answer


class Contradiction(InputError):
    """Evidence and hard constraints that no world satisfies."""


def unsatisfiable() -> Contradiction:
    return Contradiction(
        "contradictory model: no world satisfies the hard constraints and the evidence together; "
        "correct the evidence, or give a hard formula a weight"
    )


def too_many_entries(cost: float, limit: int) -> LimitError:
    return LimitError(
        f"the first structure has {cost:,.0f} table entries, and the limit is {limit:,}; "
        f"raise {argument('max_entries')}"
    )


def reasons(refusals: Iterable[Refusal]) -> str:
    """The distinct reasons of some refusals, without their advice."""
    return "; and ".join(dict.fromkeys(refusal.reason.partition("; ")[0] for refusal in refusals))


def combined(refusals: Sequence[Refusal], method: str = "exact") -> Refusal:
    """One refusal for all the solvers of a method, with advice that is not to use that method."""
    advised = filter(None, (refusal.reason.partition("; ")[2] for refusal in refusals))
    own = next(advised, "use smaller domains or more evidence")
    advice = own if method in ("auto", "wmb") else f"use {argument('method', 'wmb')} for bounds"
    return Refusal(f"{reasons(refusals)}; {advice}")


def is_out_of_memory(error: Exception) -> bool:
    """Whether an error says that memory ran out.

    JAX raises a RuntimeError, but a ValueError when a compiled program is called again.
    """
    text = "" if isinstance(error, InputError) else str(error).lower()
    return isinstance(error, MemoryError) or "resource_exhausted" in text or "out of memory" in text


class InputWarning(UserWarning):
    """Input that was read, but perhaps not as it was meant."""


def warn(cause: str, place: str) -> None:
    warnings.warn(f"{place}: {cause}", InputWarning, stacklevel=2)


def check_number(name: str, value: Any, least: float, kind: type = numbers.Real) -> None:
    if isinstance(value, bool) or not isinstance(value, kind) or not value >= least:  # pyright: ignore
        noun = "an integer" if kind is numbers.Integral else "a number"
        raise InputError(f"{name} must be {noun}, {least} or more, not {shown(value)}")


def require(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"this needs {module.split('.')[0]}; install it with: pip install 'lifted-jax[{extra}]'"
        ) from None
