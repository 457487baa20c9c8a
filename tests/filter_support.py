"""Runs a filter on some texts, with no store."""

from types import SimpleNamespace

import pyarrow as pa

from tokenmill.core.registry import FILTERS
from tokenmill.corpus.filters import DocumentBatch
from tokenmill.recipe import Source
from tokenmill.recipe.filters import FilterSettings


def verdicts(name, texts, language=None, **settings):
    entry = FilterSettings.model_validate({name: settings})
    run = SimpleNamespace(warn=lambda *_: None)
    options = FILTERS[name].prepare(entry, Source(path="a", language=language), "a", run).options
    batch = DocumentBatch(pa.array(texts, pa.large_string()), None, {}, None)
    return list(FILTERS[name].apply(batch, options))
