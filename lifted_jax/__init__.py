"""Guaranteed bounds, marginals and gradients for Markov logic networks and factor graphs."""

import importlib
from typing import TYPE_CHECKING, Any

from ._runtime import clock as _clock  # noqa: F401  (first, to note the time)

if TYPE_CHECKING:
    from ._api import *  # noqa: F403
else:
    # The first use of a public name loads them all. The command uses none, so it can start without JAX.
    def __getattr__(name: str) -> Any:
        if name == "__all__" or not name.startswith("_"):
            api = importlib.import_module("._api", __name__)
            globals().update({public: getattr(api, public) for public in api.__all__}, __all__=api.__all__)
        if name not in globals():
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return __getattr__("__all__")
