"""Exact k-nearest-neighbours search and experiments."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from knncli.api import audit, clean, evaluate, fit, graph, load, predict, sweep, tune
    from knncli.commands.fit import load_model
    from knncli.estimators import KNNClassifier as KNNClassifier
    from knncli.estimators import KNNRegressor as KNNRegressor
    from knncli.search.api import nearest
    from knncli.tuned import TunedKNNClassifier as TunedKNNClassifier
    from knncli.tuned import TunedKNNRegressor as TunedKNNRegressor

__version__ = "0.3.0"
# The estimators need an extra, so `import *` leaves them out.
__all__ = [
    "audit",
    "clean",
    "evaluate",
    "fit",
    "graph",
    "load",
    "load_model",
    "nearest",
    "predict",
    "sweep",
    "tune",
]

_HOMES = dict.fromkeys(__all__, "api") | {
    "nearest": "search.api",
    "load_model": "commands.fit",
    "TunedKNNClassifier": "tuned",
    "TunedKNNRegressor": "tuned",
    "KNNClassifier": "estimators",
    "KNNRegressor": "estimators",
}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `knn --help` loads no heavy library."""
    if name not in _HOMES:
        raise AttributeError(f"module 'knncli' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"knncli.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
