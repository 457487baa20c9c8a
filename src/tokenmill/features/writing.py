"""Encodes a shard of examples, and writes an npz for each split."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.corpus.shards import SPLITS
from tokenmill.execution.steps import BuildContext, Outcome
from tokenmill.features.encoder import Encoder, Row
from tokenmill.features.examples import Example, ExampleShard, Question, is_held_out
from tokenmill.features.formats import FORMATS
from tokenmill.features.reading import read_examples
from tokenmill.recipe import FeatureSettings
from tokenmill.tokens.npz import Column, write_npz


def write_features(
    context: BuildContext, shard: ExampleShard, wanted: FeatureSettings, encoder: Encoder
) -> Outcome:
    examples = read_examples(context.store, shard, FORMATS[wanted.format].task)
    module = import_module(f"tokenmill.features.{wanted.format}")
    rows: list[Row] = list(module.rows(examples, wanted, encoder))
    questions = [example for example in examples if isinstance(example, Question)]
    counts = {
        "tokens": 0,
        "unknown": 0,
        "inputs_cut": sum(row.input_cut for row in rows),
        "labels_cut": sum(row.labels_cut for row in rows),
        "answers_dropped": sum(row.answer_dropped for row in rows),
        "unanswerable": sum(one.answer is None for one in questions),
        "answers_not_in_context": sum(bool(q.answer) and q.answer_start < 0 for q in questions),
    }
    sizes, unknown = {}, encoder.unknown
    held_out = [is_held_out(example, wanted.holdout) for example in examples]
    for split in SPLITS:
        chosen = [n for n, held in enumerate(held_out) if held == (split == "validation")]
        if not chosen:
            continue
        arrays = _arrays(chosen, [examples[n] for n in chosen], [rows[n] for n in chosen])
        columns = {name: Column(a.dtype.name, len(a), [a]) for name, a in arrays.items()}
        write_npz(context.folder / f"{split}.npz", columns)
        sizes[split] = len(chosen)
        for ids in (arrays["input_ids"], arrays["labels"]):
            counts["tokens"] += len(ids)
            counts["unknown"] += int(np.count_nonzero(ids == unknown))
    return Outcome({"examples": sizes}, {"engine": encoder.name, "counts": counts})


def _arrays(
    positions: Sequence[int], examples: Sequence[Example], rows: Sequence[Row]
) -> dict[str, NDArray[Any]]:
    """An example with no idx of its own gets its position, which the index makes unique."""
    names = [(example.id or "").encode() for example in examples]
    numbers = [n if e.idx is None else e.idx for n, e in zip(positions, examples, strict=True)]
    arrays: dict[str, NDArray[Any]] = {
        "input_ids": np.concatenate([row.input_ids for row in rows], dtype=np.int32),
        "input_lens": np.array([len(row.input_ids) for row in rows], np.int32),
        "labels": np.concatenate([row.labels for row in rows], dtype=np.int32),
        "label_lens": np.array([len(row.labels) for row in rows], np.int32),
        "idx": np.array(numbers, np.int64),
        "idx_is_own": np.array([example.idx is not None for example in examples]),
        "source_ids": np.frombuffer(b"".join(names), np.uint8),
        "source_id_lens": np.array([len(name) for name in names], np.int32),
    }
    if types := [row.token_type_ids for row in rows if row.token_type_ids is not None]:
        arrays["token_type_ids"] = np.concatenate(types)
    if flags := [one.answer is None for one in examples if isinstance(one, Question)]:
        arrays["no_answer"] = np.array(flags)
    return arrays
