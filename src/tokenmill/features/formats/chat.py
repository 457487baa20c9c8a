"""Conversations in a chat template, with loss on the assistant's turns. Its parts are in chat/."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from tokenmill.core.errors import InputError
from tokenmill.core.text import counted
from tokenmill.corpus.shards import SPLITS
from tokenmill.engines.bans import with_engine
from tokenmill.execution.run import Run
from tokenmill.execution.steps import BuildContext, Outcome
from tokenmill.features.chat.reading import CHATS, StoredChat
from tokenmill.features.chat.tokenizer import ChatTokenizer, with_template
from tokenmill.features.examples import ExampleShard, ReadExamples
from tokenmill.features.formats import FeatureShard, Format, FormatSummary, total
from tokenmill.features.result import ChatCounts
from tokenmill.io.conversations import Conversation
from tokenmill.recipe import EngineChoice, FeatureSettings
from tokenmill.store import Store
from tokenmill.store.records import Record
from tokenmill.tokenizer.stored import StoredTokenizer

_LEFT_OUT = {
    "system": "a system message",
    "developer": "a developer message",
    "user": "a user's message",
    "tools": "the list of tools",
    "documents": "the documents",
    "tool": "a tool's result",
    "calls": "a tool call",
    "reasoning": "the reasoning",
    "text_beside_calls": "the text beside a tool call",
    "answer": "an answer's text",
    "no_loss": "the edges of a part that takes no loss",
    "stop_token": "the stop token",
}
_MANY = 0.05
_SAMPLES = 20


class ChatFormat(Format[StoredChat, ChatTokenizer]):
    """The format for decoder-only models, in which an example is its own label."""

    kind, code_version = "chat-features", 3
    example_type = CHATS
    options = ("holdout", "max_seq_length", "pack", "too_long")

    def prepare(
        self,
        run: Run,
        settings: FeatureSettings,
        tokenizer: StoredTokenizer,
        loaded: StoredTokenizer,
    ) -> ChatTokenizer:
        return with_template(run, settings, tokenizer, loaded)

    def settle(
        self, run: Run, tokenizer: ChatTokenizer, shards: Sequence[ExampleShard[StoredChat]]
    ) -> ChatTokenizer:
        if tokenizer.unsettled:
            samples = _samples(run.store, shards)
            [tokenizer] = run.build([replace(tokenizer.unsettled, samples=samples)])
        return tokenizer

    def step_settings(
        self, settings: FeatureSettings, tokenizer: ChatTokenizer, source: int
    ) -> Record:
        return {"skip_errors": settings.sources[source].on_error == "skip"}

    def step_inputs(self, tokenizer: ChatTokenizer) -> Record:
        return {"template": tokenizer.rendering.sha256}

    def write(
        self,
        context: BuildContext,
        shard: ExampleShard[StoredChat],
        tokenizer: ChatTokenizer,
        settings: FeatureSettings,
        engine: EngineChoice,
    ) -> Outcome:
        from tokenmill.features.chat.shard import ShardEncoder

        load = partial(ShardEncoder, context, shard, tokenizer, settings, engine)
        return with_engine(load, ShardEncoder.write)

    def listed(self, tokenizer: ChatTokenizer) -> Record:
        ids = {"pad_id": tokenizer.pad_id, "end_of_turn_id": tokenizer.markers.eos}
        return {**ids, "template": tokenizer.config.version}

    def summarize(
        self,
        settings: FeatureSettings,
        tokenizer: ChatTokenizer,
        read: ReadExamples,
        shards: Sequence[FeatureShard],
    ) -> FormatSummary:
        counts, examples = total(s.counts for s in shards), total(s.examples for s in shards)
        counts["errors"] += read.skipped
        errors = filter(None, [read.first_error, *(shard.first_error for shard in shards)])
        warnings = list(_warnings(counts, settings, next(errors, None)))
        left_out = {part: count for part in _LEFT_OUT if (count := counts[f"without_{part}"])}
        if left_out:
            place = next(shard.first_left_out for shard in shards if shard.first_left_out)
            warnings.append(_check_left_out(left_out, counts["answers"], tokenizer.template, place))
        if not examples:
            raise InputError(f"{' '.join(warnings)} That leaves no conversation to train on.")
        dropped = {key: counts[key] for key in ("too_long", "nothing_to_learn", "errors")}
        dropped |= {"incomplete": counts["incomplete"]} if counts["incomplete"] else {}
        room = examples.total() * settings.max_seq_length
        chat = ChatCounts(
            template=tokenizer.template,
            tokenizer=tokenizer.config.version,
            end_of_turn=tokenizer.end_of_turn,
            conversations={split: counts[f"conversations_{split}"] for split in SPLITS},
            trained_tokens=counts["trained_tokens"],
            cut=counts["cut"],
            dropped=dropped,
            special_text=counts["special_text"],
            split=counts["split"],
            left_out=left_out,
            preference=counts["preference"],
            marked=counts["marked"],
            fill=counts["tokens"] / room if settings.pack else None,
        )
        return FormatSummary({"inputs_cut": counts["cut"], "chat": chat}, warnings)


FORMAT = ChatFormat()


def _samples(store: Store, shards: Sequence[ExampleShard[StoredChat]]) -> tuple[Conversation, ...]:
    """Return the first few conversations, each up to an answer, if possible one with no call."""
    samples = []
    for chat in islice((chat for shard in shards for chat in shard.load(store)), _SAMPLES):
        answers = [(n, m) for n, m in enumerate(chat.messages) if m["role"] == "assistant"]
        if answers:
            last, _ = min(answers, key=lambda answer: "tool_calls" in answer[1])
            samples.append(Conversation(chat.messages[: last + 1], chat.tools, chat.variables))
    return tuple(sorted(samples, key=lambda sample: "tool_calls" in sample.messages[-1]))


def _check_left_out(left_out: dict[str, int], trained: int, template: str, place: str) -> str:
    """Return a warning about the answers that were left out, or raises if they are many."""
    count = sum(left_out.values())
    parts = ", ".join(f"{_LEFT_OUT[part]} ({n:,})" for part, n in left_out.items())
    cause = (
        f"{count:,} of {counted(count + trained, 'answer')} cannot be trained on, since the chat "
        f"template {template} leaves out {parts}. The first is in {place}."
    )
    fix = "The template chatml keeps every part: set chat_template: chatml (--chat-template)"
    if count > _MANY * (count + trained):
        raise InputError(f"{cause} {fix}, or give another that does, or remove those parts.")
    return f"features: {cause} They take no loss. {fix}."


def _warnings(counts: Counter[str], settings: FeatureSettings, error: str | None) -> Iterator[str]:
    def chats(key: str) -> str:
        return counted(counts[key], "conversation")

    if counts["errors"]:
        yield f"features: skipped {counted(counts['errors'], 'record')}. The first is {error}"
    kept = sum(counts[f"conversations_{split}"] for split in SPLITS)
    if counts["cut"] + counts["too_long"] > _MANY * (kept + counts["too_long"]):
        yield (
            f"features: at {settings.max_seq_length:,} tokens, {counts['cut']:,} conversations are "
            f"cut and {counts['too_long']:,} dropped. Raise max_seq_length (--max-seq-length)."
        )
    if counts["nothing_to_learn"]:
        dropped = chats("nothing_to_learn")
        yield f"features: dropped {dropped} with no answer to learn from, or no question."
    if counts["special_text"]:
        yield (
            f"features: a special token's text is in the messages of {chats('special_text')}, and "
            "is encoded as ordinary text. If the token is meant, list it in allowed_special."
        )
