"""Prefect flows."""

from importlib import import_module
from typing import TYPE_CHECKING

import tokenmill.orchestration  # noqa: F401 (it turns telemetry off, and must come before Prefect)

if TYPE_CHECKING:
    from tokenmill.flows.corpus import build_corpus
    from tokenmill.flows.evaluation import compare_tokenizers, parity
    from tokenmill.flows.feature_job import build_features
    from tokenmill.flows.main_job import pipeline
    from tokenmill.flows.sweeping import sweep

__all__ = ["build_corpus", "build_features", "compare_tokenizers", "parity", "pipeline", "sweep"]

# Imported on first use, so that a server can be booting while Prefect is imported.
_HOMES = {
    "build_corpus": "corpus",
    "build_features": "feature_job",
    "compare_tokenizers": "evaluation",
    "parity": "evaluation",
    "pipeline": "main_job",
    "sweep": "sweeping",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
