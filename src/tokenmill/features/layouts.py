"""From records to examples. A record's layout is told by its fields."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from typing import TypeVar

from tokenmill.features.examples import Dialogue, Example, Question, Task, group_of
from tokenmill.features.fields import Fields, as_text, as_texts
from tokenmill.features.records import BadRecordError

T = TypeVar("T")

_QUESTION = "A question needs question, context and answer; for dialogues, set format: dialog."
_DIALOGUE = (
    "A dialogue needs context, knowledge and target; for questions, set format: t5style or squad."
)

# The questions on a passage, and the replies in a dialogue, mostly come one after another.
_group_of = lru_cache(maxsize=1)(group_of)


def examples_in(record: object, task: Task) -> Iterator[Example]:
    return _questions(record) if task == "questions" else _dialogues(record)


def _each(items: Iterable[object], noun: str, read: Callable[[object], Iterator[T]]) -> Iterator[T]:
    for number, item in enumerate(items, 1):
        try:
            yield from read(item)
        except BadRecordError as error:
            error.place.insert(0, f"{noun} {number}")
            raise


def _questions(record: object) -> Iterator[Question]:
    if isinstance(record, list):
        return _each(record, "row", _questions)
    fields = Fields(record, _QUESTION)
    if not fields.name("question"):
        if isinstance(fields.get("data"), list):
            return _each(fields.items("data"), "row", _questions)
        if fields.name("paragraphs"):
            return _each(fields.items("paragraphs"), "paragraph", _questions)
        if fields.name("qas"):
            context = fields.text("context", "context_text")
            return _each(fields.items("qas"), "question", partial(_on_passage, context))
    fields.need("question")
    return iter([_question(fields, fields.text("context"))])


def _on_passage(context: str, record: object) -> Iterator[Question]:
    yield _question(Fields(record, "Each of qas needs a question and its answers."), context)


def _question(fields: Fields, context: str) -> Question:
    question = fields.text("question", "query_text")
    impossible = fields.get("is_impossible") in (True, "true", "True", "TRUE", "1")
    answer, start = (None, None) if impossible else _answer(fields.need("answer", "answers"))
    if answer is None:
        start = -1
    elif type(start) is not int or start < 0 or not context.startswith(answer, start):
        start = context.find(answer)
    group = _group_of(context if context.strip() else question)
    history = as_texts(fields.get("history"), "history")
    return Question(*fields.identity(), group, question, context, history, answer, start)


def _answer(value: object) -> tuple[str | None, object]:
    """The first answer, and where the source says that it starts."""
    value, start = _first(value), None
    if isinstance(value, dict):
        fields = Fields(value, "An answer is a string, or an object with text.")
        value, start = _first(fields.need("text")), _first(fields.get("answer_start"))
    is_null = value is None or value != value  # pandas stores a missing number as NaN.
    text = "" if is_null else as_text(value, "answer")
    return text if text.strip() else None, start


def _first(value: object) -> object:
    return next(iter(value), None) if isinstance(value, list | tuple) else value


def _dialogues(record: object) -> Iterator[Dialogue]:
    if isinstance(record, list):
        return _each(record, "row", _dialogues)
    fields = Fields(record, _DIALOGUE)
    if not fields.name("target"):
        if isinstance(fields.get("data"), list):
            return _each(fields.items("data"), "row", _dialogues)
        if fields.name("messages"):
            return _replies(fields)
    turns, target = as_texts(fields.need("context"), "context"), fields.text("target")
    knowledge = " ".join(as_texts(fields.need("knowledge"), "knowledge"))
    # The examples cut from one dialogue all start with its first turn.
    name = fields.get("dialogue_id", "dialog_id", "conversation_id")
    group = _group_of([*turns, target][0] if name in (None, "") else as_text(name, "dialogue_id"))
    return iter([Dialogue(*fields.identity(), group, turns, knowledge, target)])


def _replies(dialogue: Fields) -> Iterator[Dialogue]:
    """KdConv: each message but the first is a target, and its own triples are its knowledge."""
    messages = list(_each(dialogue.items("messages"), "message", _message))
    turns = [text for text, _ in messages]
    group = group_of("\n".join(turns))
    name = dialogue.get("id", "name")
    for number, (target, knowledge) in enumerate(messages[1:], 1):
        source_id = None if name is None else f"{as_text(name, 'name')}#{number}"
        yield Dialogue(None, source_id, group, turns[:number], knowledge, target)


def _message(record: object) -> Iterator[tuple[str, str]]:
    fields = Fields(record, "Each of messages needs its text in message, as in KdConv.")
    triples = _each(fields.items("attrs"), "triple", _triple) if fields.get("attrs") else ()
    yield fields.text("message"), as_text(" ".join(triples), "attrs")


def _triple(record: object) -> Iterator[str]:
    fields = Fields(record, "Each of attrs needs name, attrname and attrvalue.")
    yield " ".join(map(fields.text, ("name", "attrname", "attrvalue")))
