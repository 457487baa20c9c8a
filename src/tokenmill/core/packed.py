"""Batches whose rows hold several sequences, and the check that a model keeps those apart.

Whether it does depends on its layers, its attention back end and the kernels that are installed.
So the model itself is run on each layout of a batch, until one keeps two sequences apart.
"""

import gc
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from inspect import signature
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from tokenmill.core.errors import InputError

IGNORED = -100
"""The label that the loss leaves out."""

Layout = Literal["rows", "one row", "one row with boundaries"]
"""Eager, SDPA and flex attention take rows. FlashAttention needs one row, and the kernels of
convolutions and linear attention also need `seq_idx` and `cu_seq_lens_*`."""
_LAYOUTS: tuple[Layout, ...] = ("rows", "one row", "one row with boundaries")
_ATTENTION = frozenset(("full_attention", "sliding_attention", "chunked_attention"))
_FIRST, _SECOND = 19, 13
"""The lengths of the two sequences in a row of the check."""


@dataclass(frozen=True)
class PackedCollator:
    """Makes batches of packed examples in the layout that one model was found to need."""

    pad_token_id: int
    layout: Layout
    config: Any
    """The model's configuration. The model is not kept, since workers get a copy of this."""
    attention: str | None
    pad_to_multiple_of: int | None = None

    def __call__(self, examples: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        if (attention := _attention_of(self.config)) != self.attention:
            raise InputError(
                f"The collator was made for {self.attention} attention, and the model now has "
                f"{attention}. Make the collator again."
            )
        check_positions(examples)
        batch = packed_batch(examples, self.pad_token_id, self.layout, self.pad_to_multiple_of)
        return as_tensors(batch)


def collator_for(
    model: Any, pad_token_id: int, *, flatten: bool = False, pad_to_multiple_of: int | None = None
) -> PackedCollator:
    """Return the collator for a transformers model, or raises InputError if packing would leak."""
    name, config = type(model).__name__, getattr(model, "config", None)
    modes = [(module, module.training) for module in model.modules()]
    failures = []
    try:
        model.eval()
        for layout in (layouts := _LAYOUTS[flatten:]):
            try:
                if _keeps_apart(model, layout):
                    attention = _attention_of(config)
                    return PackedCollator(
                        pad_token_id, layout, config, attention, pad_to_multiple_of
                    )
            except Exception as error:  # A model refuses an argument or a device in its own way.
                failures.append(f"{type(error).__name__}: {str(error)[:200]}")
    finally:
        for module, training in modes:
            module.training = training
    if len(failures) == len(layouts):
        raise InputError(
            f"{name} could not be run on a packed batch ({failures[0]}), so it is not known to "
            "keep packed sequences apart. If it needs a GPU, move it there before you make the "
            "collator. If not, train it without packing."
        )
    raise InputError(
        f"{name} cannot keep packed sequences apart: what it predicts for one changes with the "
        "one before it. Train it without packing: without pack for chats, and without "
        "pack or position_ids for windows."
    )


def check_plain_batches() -> None:
    """Raise InputError if this process trains a model that would leak on stacked, packed windows.

    A DataLoader does not say which model it feeds, so the transformers models are looked for among
    the live objects. They are judged by their structure, since a worker process cannot run them.
    """
    if not (transformers := sys.modules.get("transformers.modeling_utils")):
        return
    gc.collect()
    found = (one for one in gc.get_objects() if issubclass(type(one), transformers.PreTrainedModel))
    for model in found:
        if not (
            model.can_generate()
            and not model.config.is_encoder_decoder
            and any(parameter.requires_grad for parameter in model.parameters())
        ):
            continue
        advice = "Make the batches with windows.collator(model), which checks the model."
        config = model.config.get_text_config()
        if (
            getattr(model, "_is_stateful", False)
            or "position_ids" not in signature(model.forward).parameters
            or not _ATTENTION.issuperset(getattr(config, "layer_types", None) or ())
        ):
            raise InputError(
                f"{type(model).__name__} does not keep a window's documents apart by position_ids "
                f"alone. {advice}"
            )
        if getattr(config, "use_cache", False):
            warnings.warn(
                f"{type(model).__name__} keeps a window's documents apart only if it is called "
                f"with use_cache=False. {advice}",
                stacklevel=3,
            )


def check_positions(examples: Sequence[Mapping[str, Any]]) -> None:
    if not all("position_ids" in example for example in examples):
        raise InputError(
            "An example has no position_ids. Trainer removes them for a model that does not take "
            "them: set remove_unused_columns=False in TrainingArguments."
        )


def packed_batch(
    examples: Sequence[Mapping[str, Any]], pad_token_id: int, layout: Layout, multiple: int | None
) -> dict[str, Any]:
    """Return numpy arrays. transformers ignores the packing if it gets a mask or has a cache."""
    columns = {
        name: [example[name] for example in examples]
        for name in ("input_ids", "labels", "position_ids")
        if name in examples[0]
    }
    if layout != "rows":
        columns = {name: [np.concatenate(rows)] for name, rows in columns.items()}
    batch: dict[str, Any] = {"input_ids": padded(columns["input_ids"], pad_token_id, multiple)}
    # The padding counts from 0 too, so it is one more sequence that no other attends to.
    width = batch["input_ids"].shape[1]
    rows = [np.concatenate([row, np.arange(width - len(row))]) for row in columns["position_ids"]]
    batch["position_ids"] = padded(rows, 0, None)
    is_start = batch["position_ids"] == 0
    if "labels" in columns:
        batch["labels"] = np.where(is_start, IGNORED, padded(columns["labels"], IGNORED, multiple))
    if layout == "one row with boundaries":
        edges = np.append(np.flatnonzero(is_start), width).astype(np.int32)
        batch["seq_idx"] = is_start.cumsum(axis=1, dtype=np.int32) - 1
        batch["cu_seq_lens_q"] = batch["cu_seq_lens_k"] = edges
        batch["max_length_q"] = batch["max_length_k"] = int(np.diff(edges).max())
    return {**batch, "use_cache": False}


def padded(rows: Sequence[Any], pad_value: int, multiple: int | None) -> NDArray[np.int64]:
    """Return the rows in one array, padded on the right to a width that `multiple` divides."""
    step = multiple or 1
    width = -(-max(map(len, rows)) // step) * step
    array = np.full((len(rows), width), pad_value, np.int64)
    for target, row in zip(array, rows, strict=True):
        target[: len(row)] = np.asarray(row)
    return array


def as_tensors(batch: Mapping[str, Any], device: object = None) -> dict[str, Any]:
    torch = import_module("torch")
    return {
        name: torch.from_numpy(value).to(device) if isinstance(value, np.ndarray) else value
        for name, value in batch.items()
    }


def _attention_of(config: object) -> str | None:
    return getattr(config, "_attn_implementation", None)


def _keeps_apart(model: Any, layout: Layout) -> bool:
    """Return whether the second sequence of each row is independent of the first."""
    torch = import_module("torch")
    embedding = model.get_input_embeddings()
    device, size = embedding.weight.device, embedding.num_embeddings
    positions = np.concatenate([np.arange(_FIRST), np.arange(_SECOND)])
    is_second = np.arange(len(positions)) >= _FIRST
    ids = np.random.default_rng(0).integers(min(size, 1000), size=(2, len(positions)))
    # Trainer gives FlashAttention the half precision that it needs in the same way.
    is_flash = "flash" in str(_attention_of(getattr(model, "config", None)))
    needs_cast = is_flash and device.type != "cpu" and embedding.weight.dtype == torch.float32

    def second_logits(rows: NDArray[np.int64]) -> Any:
        examples = [{"input_ids": row, "position_ids": positions} for row in rows]
        with torch.autocast(device.type, torch.bfloat16, enabled=needs_cast):
            logits = model(**as_tensors(packed_batch(examples, 0, layout, None), device)).logits
        return logits.reshape(*rows.shape, -1)[:, _FIRST:]

    # Rounding hides a weak leak in half precision, and moves the logits with no leak when an expert
    # gets another number of tokens. The gradient is exactly 0 only if there is no leak.
    inputs = []

    def watch(_module: object, _arguments: object, output: Any) -> Any:
        inputs.append(output.detach().requires_grad_())
        return inputs[-1].clone()

    try:
        with embedding.register_forward_hook(watch), torch.enable_grad():
            (gradient,) = torch.autograd.grad(second_logits(ids)[..., :16].sum(), inputs[0])
    except NotImplementedError:  # Flex attention has no gradient on a CPU.
        if embedding.weight.dtype != torch.float32:
            raise
        with torch.no_grad():
            other = np.where(is_second, ids, ids[::-1])
            return bool(torch.equal(second_logits(ids), second_logits(other)))
    gradient = gradient.reshape(*ids.shape, -1)
    return bool(gradient[:, _FIRST:].any() and not gradient[:, :_FIRST].any())
