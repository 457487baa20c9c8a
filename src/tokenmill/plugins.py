"""The classes that a plug-in uses. docs/plugins.md shows how.

Each is imported on first use, so a plug-in can import this module while a registry is loading it.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tokenmill.corpus.filters import DocumentBatch, Drop, Filter
    from tokenmill.evaluation.metrics import Metric, TextBatch, Totals
    from tokenmill.exports.formats import ExportFormat
    from tokenmill.exports.selection import Selection
    from tokenmill.io.readers import Failure, Input, Reader, WithFields
    from tokenmill.recipe.kinds import Kind

__all__ = [
    "DocumentBatch",
    "Drop",
    "ExportFormat",
    "Failure",
    "Filter",
    "Input",
    "Kind",
    "Metric",
    "Reader",
    "Selection",
    "TextBatch",
    "Totals",
    "WithFields",
]

_MODULES = {
    "DocumentBatch": "tokenmill.corpus.filters",
    "Drop": "tokenmill.corpus.filters",
    "ExportFormat": "tokenmill.exports.formats",
    "Failure": "tokenmill.io.readers",
    "Filter": "tokenmill.corpus.filters",
    "Input": "tokenmill.io.readers",
    "Kind": "tokenmill.recipe.kinds",
    "Metric": "tokenmill.evaluation.metrics",
    "Reader": "tokenmill.io.readers",
    "Selection": "tokenmill.exports.selection",
    "TextBatch": "tokenmill.evaluation.metrics",
    "Totals": "tokenmill.evaluation.metrics",
    "WithFields": "tokenmill.io.readers",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'tokenmill.plugins' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
