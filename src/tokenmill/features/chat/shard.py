"""Encodes a shard of conversations, cuts and packs them, and writes an npz for each split.

An answer that the whole conversation's text leaves incomplete is tried again as the last turn.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokenmill.core.errors import DocumentTooLongError, InputError
from tokenmill.corpus.shards import SPLITS
from tokenmill.engines.checked import Engine
from tokenmill.execution.steps import BuildContext, Outcome
from tokenmill.features.chat.encoder import ChatEncoder, EncodedChat
from tokenmill.features.chat.reading import StoredChat
from tokenmill.features.chat.renderer import Rendered, Renderer
from tokenmill.features.chat.template import UnusableTemplateError, template_limits
from tokenmill.features.chat.tokenizer import ChatTokenizer
from tokenmill.features.encoder import identity_arrays, write_split
from tokenmill.features.examples import ExampleShard, place_in, split_of
from tokenmill.io.conversations import Conversation, ConversationError, Message, texts_of
from tokenmill.recipe import EngineChoice, FeatureSettings
from tokenmill.tokens.packing import pack_sequences

_BATCH_CHARACTERS = 1 << 19
_MAX_FAILURES = 3
"""After this many answers lack a part even in examples of their own, no more are tried."""


@dataclass(slots=True)
class _Progress:
    """The state of one conversation. Each further example of it has fewer messages."""

    number: int
    chat: StoredChat
    length: int
    """The number of messages in the next example."""
    wanted: set[int]
    """The numbers of the answers that are still to be trained on."""
    examples: list[EncodedChat] = field(default_factory=list)
    trained: int = 0
    """The number of answers that the examples take loss on."""
    left_out: list[str] = field(default_factory=list)
    """For each answer that was given up, the part that it lacks."""
    notes: set[str] = field(default_factory=set)


class ShardEncoder:
    """Renders, encodes and writes one shard of conversations."""

    def __init__(
        self,
        context: BuildContext,
        shard: ExampleShard[StoredChat],
        tokenizer: ChatTokenizer,
        settings: FeatureSettings,
        engine: EngineChoice,
    ) -> None:
        self._context, self._shard, store = context, shard, context.store
        rendering, definition = tokenizer.read_rendering(store), tokenizer.definition
        guarded = tuple(token for token in rendering.control if token not in rendering.allowed)
        load = partial(Engine, store, choice=engine, markers=guarded)
        self._engine = load(tokenizer.mid_text or definition)
        at_start = cache(partial(load, definition)) if tokenizer.mid_text else None
        added = self._engine.definition.spec["added_tokens"]
        self._encoder = ChatEncoder(dict(rendering.control), added, self._engine, at_start)
        self._settings = settings
        self._skip_errors = settings.sources[shard.source].on_error == "skip"
        self._template = tokenizer.template
        self._current: StoredChat | None = None
        with self._limits():
            self._renderer = self._tool_renderer = Renderer(rendering.source, rendering)
            if rendering.tool_source:
                self._tool_renderer = Renderer(rendering.tool_source, rendering)
        self._counts: Counter[str] = Counter()
        self._first_error: list[object] | None = None
        self._first_left_out: list[object] | None = None

    def write(self) -> Outcome:
        """Write the shard's npz files into the step's folder, and return its counts."""
        context, shard = self._context, self._shard
        chats, positions = shard.load(context.store), shard.positions(context.store)
        splits: dict[str, list[tuple[int, EncodedChat]]] = {split: [] for split in SPLITS}
        for progress in self._finished(chats):
            if self._count(progress):
                split = split_of(progress.chat.group, self._settings.holdout)
                self._counts[f"conversations_{split}"] += 1
                splits[split] += [(progress.number, one) for one in reversed(progress.examples)]
        sizes = {}
        for split, members in splits.items():
            if not members:
                continue
            sizes[split] = len(members)
            arrays = {}
            if self._settings.pack:
                lengths = [len(example.ids) for _, example in members]
                sequences = pack_sequences(lengths, self._settings.max_seq_length)
                members = [members[index] for sequence in sequences for index in sequence]
                arrays["conversation_counts"] = np.array(list(map(len, sequences)), np.int32)
                sizes[split] = len(sequences)
            arrays |= _arrays(chats, positions, members)
            write_split(context.folder, split, arrays)
            self._counts["tokens"] += len(ids := arrays["input_ids"])
            self._counts["trained_tokens"] += int(np.count_nonzero(arrays["loss_mask"]))
            if (unknown := self._engine.definition.unknown) is not None:
                self._counts["unknown"] += int(np.count_nonzero(ids == unknown))
        notes = {
            "counts": dict(self._counts),
            "records": shard.examples,
            "engine": self._engine.name,
        }
        firsts = {"error": self._first_error, "left_out": self._first_left_out}
        return Outcome({"examples": sizes}, notes | firsts)

    def _finished(self, chats: Sequence[StoredChat]) -> Iterator[_Progress]:
        """Yield each conversation with its examples, in order."""
        waiting = map(_start, range(len(chats)), chats)
        while True:
            started, batch, size = [], [], 0
            with self._limits():
                for progress in waiting:
                    started.append(progress)
                    if rendered := self._render(progress):
                        batch.append((progress, rendered))
                        if (size := size + len(rendered.text)) >= _BATCH_CHARACTERS:
                            break
            if not started:
                return
            while batch:
                pairs = zip(batch, self._encode(batch), strict=True)
                again = [p for (p, rendered), one in pairs if self._advance(p, rendered, one)]
                with self._limits():
                    batch = [(p, rendered) for p in again if (rendered := self._render(p))]
            yield from started

    @contextmanager
    def _limits(self) -> Iterator[None]:
        try:
            with template_limits():
                yield
        except UnusableTemplateError as error:
            where = f"{self._where(self._current)}: the" if self._current else "The"
            raise InputError(
                f"{where} chat template {self._template} {error}. Choose another chat_template."
            ) from None

    def _where(self, chat: StoredChat) -> str:
        return place_in(self._shard.parts[chat.file], chat.row)

    def _render(self, progress: _Progress) -> Rendered | None:
        """Return the conversation's next text, or None if it has none."""
        self._current = chat = progress.chat
        if not any(_teaches(chat.messages[number]) for number in progress.wanted):
            return None
        renderer = self._tool_renderer if chat.tools else self._renderer
        conversation = Conversation(chat.messages[: progress.length], chat.tools, chat.variables)
        try:
            return renderer.render(conversation, progress.wanted)
        except ConversationError as error:
            cause = str(error).replace(
                "the chat template", f"the chat template {self._template}", 1
            )
            if not self._skip_errors:
                fix = "To drop such conversations, set on_error: skip (--on-error)."
                raise InputError(f"{self._where(chat)}: {cause} {fix}") from None
            self._first_error = self._first_error or [chat.file, chat.row, cause]
            progress.notes.add("errors")
            return None

    def _encode(self, batch: list[tuple[_Progress, Rendered]]) -> list[EncodedChat]:
        try:
            return self._encoder.encode([rendered for _, rendered in batch])
        except DocumentTooLongError as error:
            longest, _ = max(batch, key=lambda entry: len(entry[1].text))
            raise InputError(f"{self._where(longest.chat)}: {error}") from None

    def _advance(self, progress: _Progress, rendered: Rendered, example: EncodedChat) -> bool:
        """Keep the example if it fits. Return whether any answer is left for a shorter one."""
        messages, last = progress.chat.messages, progress.length - 1
        if len(example.ids) > (limit := self._settings.max_seq_length):
            progress.notes.add("cut")
            turns = (n for n in range(last) if messages[n]["role"] == "assistant")
            progress.wanted &= {
                n for n, end in zip(turns, example.ends, strict=False) if end <= limit
            }
            if self._settings.too_long == "drop":
                progress.wanted, progress.examples = set(), []
        else:
            trained = progress.wanted - rendered.left_out.keys()
            if any(_teaches(messages[number]) for number in trained) and example.mask.any():
                progress.examples.append(example)
                progress.trained += len(trained)
                if rendered.has_special_text:
                    progress.notes.add("special_text")
            progress.wanted = {number for number in rendered.left_out if _teaches(messages[number])}
            if last in progress.wanted:
                part = rendered.left_out[last]
                lacking = {last}
                if progress.left_out.count(part) + 1 >= _MAX_FAILURES:
                    lacking = {n for n in progress.wanted if rendered.left_out[n] == part}
                progress.wanted -= lacking
                progress.left_out += [part] * len(lacking)
        progress.length = max(progress.wanted, default=-1) + 1
        return bool(progress.wanted)

    def _count(self, progress: _Progress) -> bool:
        """Count what became of a conversation, and return whether it is used."""
        counts, chat, notes = self._counts, progress.chat, progress.notes
        for note in chat.notes:
            counts[note] += 1
        if "errors" in notes:
            counts["errors"] += 1
            return False
        for part in progress.left_out:
            counts[f"without_{part}"] += 1
            self._first_left_out = self._first_left_out or [chat.file, chat.row]
        if not progress.examples:
            reason = "incomplete" if progress.left_out else "nothing_to_learn"
            counts["too_long" if "cut" in notes and not progress.left_out else reason] += 1
            return False
        counts["answers"] += progress.trained
        counts["split"] += len(progress.examples) > 1
        for note in notes:
            counts[note] += 1
        return True


def _start(number: int, chat: StoredChat) -> _Progress:
    messages = chat.messages
    wanted = {
        n for n, m in enumerate(messages) if m["role"] == "assistant" and m.get("weight") != 0
    }
    return _Progress(number, chat, len(messages), wanted)


def _teaches(message: Message) -> bool:
    """Return whether an answer has anything to take loss on."""
    content = message.get("content")
    if content and (ranges := message.get("no_loss")):
        edges = [0, *(edge for pair in ranges for edge in pair), len(content)]
        content = "".join(content[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True))
        message = {**message, "content": content}
    return bool(content and not content.isspace()) or any(map(str.strip, texts_of([message])))


def _arrays(
    chats: Sequence[StoredChat],
    positions: Sequence[int],
    members: Sequence[tuple[int, EncodedChat]],
) -> dict[str, NDArray[Any]]:
    numbers = [number for number, _ in members]
    is_repeat = np.ones(len(members), bool)
    is_repeat[np.unique(numbers, return_index=True)[1]] = False
    return {
        **({"is_repeat": is_repeat} if is_repeat.any() else {}),
        "input_ids": np.concatenate([example.ids for _, example in members]).view(np.int32),
        "input_lens": np.array([len(example.ids) for _, example in members], np.int32),
        "loss_mask": np.concatenate([example.mask for _, example in members]),
        **identity_arrays([positions[n] for n in numbers], [chats[n] for n in numbers]),
    }
