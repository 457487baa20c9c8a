"""Pads examples into a batch, for a sequence-to-sequence model or for a chat model."""

import operator
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tokenmill.core.errors import InputError

IGNORED = -100
"""The label that the loss leaves out."""
_SCALAR_FIELDS = ("idx", "no_answer")
_OPTIONAL = ("attention_mask", "token_type_ids", "labels", "decoder_input_ids", *_SCALAR_FIELDS)


@dataclass(frozen=True)
class Seq2SeqCollator:
    """Call it with a list of examples, or give it to a DataLoader as `collate_fn`.

    Padding goes on the right, and every array is int64.
    """

    pad_token_id: int
    decoder_start_token_id: int
    return_tensors: Literal["np", "pt"] = "np"
    _: KW_ONLY
    pad_to_multiple_of: int | None = None
    exclude: Collection[str] = ()
    """Fields to leave out. T5 takes none of `idx`, `no_answer` and `token_type_ids`."""

    def __post_init__(self) -> None:
        _check_options(self)
        _check_number("decoder_start_token_id", self.decoder_start_token_id, 0)
        names = (self.exclude,) if isinstance(self.exclude, str) else tuple(self.exclude)
        object.__setattr__(self, "exclude", names)
        for name in names:
            if name not in _OPTIONAL:
                raise InputError(
                    f"exclude: {name!r} is not valid. Name some of {', '.join(_OPTIONAL)}."
                )

    def __call__(self, examples: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        inputs = _column(examples, "input_ids")
        if "position_ids" in examples[0]:
            raise InputError("These examples are packed chats. Give them to ChatCollator.")
        padded = partial(_padded, multiple=self.pad_to_multiple_of)
        batch = {"input_ids": padded(inputs, self.pad_token_id)}
        present = {name for example in examples for name in example}
        batch["attention_mask"] = padded([np.ones(len(ids)) for ids in inputs], 0)
        for name in ("attention_mask", "token_type_ids"):
            if name in present:
                rows = _column(examples, name)
                if list(map(len, rows)) != list(map(len, inputs)):
                    raise InputError(
                        f"{name} is not as long as input_ids. Truncate both to the same length."
                    )
                batch[name] = padded(rows, 0)
        if "labels" in present:
            batch["labels"] = labels = padded(_column(examples, "labels"), IGNORED)
            shifted = np.full_like(labels, self.decoder_start_token_id)
            shifted[:, 1:] = np.where(labels == IGNORED, self.pad_token_id, labels)[:, :-1]
            batch["decoder_input_ids"] = shifted
        for name in _SCALAR_FIELDS:
            if name in present and name not in self.exclude:
                batch[name] = np.array(_column(examples, name), np.int64)
        batch = {name: array for name, array in batch.items() if name not in self.exclude}
        return _as_tensors(batch, self.return_tensors)


@dataclass(frozen=True)
class ChatCollator:
    """Give it to `Trainer` as `data_collator`, or to a DataLoader as `collate_fn`.

    Padding goes on the right, and every array is int64. transformers keeps packed conversations
    apart by their `position_ids`, but only if it has no attention mask and no cache. So a packed
    batch has no mask, and has `use_cache=False`.
    """

    pad_token_id: int
    return_tensors: Literal["np", "pt"] = "pt"
    _: KW_ONLY
    pad_to_multiple_of: int | None = None
    flatten: bool = False
    """Join the examples into one row, with no padding, as FlashAttention needs for packing."""

    def __post_init__(self) -> None:
        _check_options(self)

    def __call__(self, examples: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        inputs, labels = _column(examples, "input_ids"), _column(examples, "labels")
        packed = any("position_ids" in example for example in examples)
        positions = [
            example.get("position_ids", np.arange(len(ids)))
            for example, ids in zip(examples, inputs, strict=True)
        ]
        if not list(map(len, inputs)) == list(map(len, labels)) == list(map(len, positions)):
            raise InputError(
                "labels or position_ids are not as long as input_ids. ChatCollator takes the "
                "examples of format: chat; for other formats, use Seq2SeqCollator."
            )
        if self.flatten:
            inputs, labels, positions = (
                [np.concatenate(rows)] for rows in (inputs, labels, positions)
            )
        padded = partial(_padded, multiple=self.pad_to_multiple_of)
        batch = {"input_ids": padded(inputs, self.pad_token_id), "labels": padded(labels, IGNORED)}
        if not (packed or self.flatten):
            batch["attention_mask"] = padded([np.ones(len(ids)) for ids in inputs], 0)
            return _as_tensors(batch, self.return_tensors)
        # The padding counts from 0 too, so it is one more conversation that no other attends to.
        width = batch["input_ids"].shape[1]
        rows = [np.concatenate([row, np.arange(width - len(row))]) for row in positions]
        batch["position_ids"] = padded(rows, 0)
        batch["labels"][batch["position_ids"] == 0] = IGNORED
        return {**_as_tensors(batch, self.return_tensors), "use_cache": False}


def _check_options(collator: Seq2SeqCollator | ChatCollator) -> None:
    _check_number("pad_token_id", collator.pad_token_id, 0)
    if collator.pad_to_multiple_of is not None:
        _check_number("pad_to_multiple_of", collator.pad_to_multiple_of, 1)
    if collator.return_tensors not in ("np", "pt"):
        raise InputError(
            f'return_tensors: {collator.return_tensors!r} is not valid. Give "np" or "pt".'
        )
    if collator.return_tensors == "pt" and find_spec("torch") is None:
        raise InputError('return_tensors: "pt" needs PyTorch. Install torch, or give "np".')


def _as_tensors(batch: dict[str, NDArray[np.int64]], kind: str) -> dict[str, Any]:
    if kind == "np":
        return batch
    torch = import_module("torch")
    return {name: torch.from_numpy(array) for name, array in batch.items()}


def _padded(rows: Sequence[Any], pad_value: int, multiple: int | None) -> NDArray[np.int64]:
    step = multiple or 1
    width = -(-max(map(len, rows)) // step) * step
    padded = np.full((len(rows), width), pad_value, np.int64)
    for target, row in zip(padded, rows, strict=True):
        target[: len(row)] = np.asarray(row)
    return padded


def _column(examples: Sequence[Mapping[str, Any]], name: str) -> list[Any]:
    if not len(examples):
        raise InputError("A batch needs an example. Give the collator a list of one or more.")
    for number, example in enumerate(examples):
        if name not in example:
            raise InputError(
                f'Example {number} of the batch has no "{name}" (it has {", ".join(example)}). '
                "Give every example the same fields."
            )
    return [example[name] for example in examples]


def _check_number(name: str, value: Any, minimum: int) -> None:
    if not hasattr(value, "__index__") or operator.index(value) < minimum:
        hint = " For a tokenizer with no pad token, use its EOS." * (name == "pad_token_id")
        raise InputError(
            f"{name}: {value!r} is not valid. Give an integer of at least {minimum}.{hint}"
        )
