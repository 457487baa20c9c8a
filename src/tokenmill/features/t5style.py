"""`question:…knowledge:…context:…answer:<extra_id_0>`, with the knowledge cut in characters."""

from collections.abc import Iterator, Sequence

import numpy as np

from tokenmill.features.encoder import Encoder, Row, ids_of, window_start
from tokenmill.features.examples import Question
from tokenmill.features.formats import SENTINEL, SEPARATOR
from tokenmill.recipe import FeatureSettings


def rows(
    examples: Sequence[Question], settings: FeatureSettings, encoder: Encoder
) -> Iterator[Row]:
    """Yields the ids of each example."""
    markers = encoder.markers
    ending = ids_of(*markers.words["answer:"], markers.ids[SENTINEL], markers.eos)
    room, before = settings.max_seq_length - len(ending), ids_of(*markers.before)
    knowledge = [_knowledge(example, settings) for example in examples]
    texts = [_texts(*pair, settings) for pair in zip(examples, knowledge, strict=True)]
    inputs = encoder.encode_joined(texts, SEPARATOR)
    answers = [("", example.answer or settings.no_answer_text) for example in examples]
    targets = encoder.encode_joined(answers, SENTINEL)

    # The cut in tokens can remove the end of the knowledge too.
    long = [n for n, ids in enumerate(inputs) if len(ids) > room]
    for n, spans in zip(long, encoder.spans([texts[n][0] for n in long]), strict=True):
        if len(spans) > room:
            knowledge[n] = knowledge[n][: max(0, spans[room, 0] - len(_prefix(examples[n])))]

    for example, kept, ids, target in zip(examples, knowledge, inputs, targets, strict=True):
        labels, labels_cut = encoder.labels(before, target, settings.max_target_length)
        dropped = example.answer_start >= 0 and str(example.answer) not in kept
        yield Row(
            np.concatenate([ids[:room], ending]), labels, len(ids) > room, labels_cut, dropped
        )


def _prefix(example: Question) -> str:
    return f"question:{example.question}knowledge:"


def _knowledge(example: Question, settings: FeatureSettings) -> str:
    width, start = settings.max_knowledge_length, 0
    if settings.knowledge_window == "answer" and example.answer and example.answer_start >= 0:
        end = example.answer_start + len(example.answer)
        start = window_start(len(example.context), width, example.answer_start, end)
    return example.context[start : start + width]


def _texts(example: Question, knowledge: str, settings: FeatureSettings) -> list[str]:
    """Returns the input's text, as the segments that [SEP] joins."""
    text = _prefix(example) + knowledge
    if example.history and settings.max_seq_length - len(text) - 1 > 0:
        return [f"{text}context:{example.history[0]}", *example.history[1:]]
    return [text]
