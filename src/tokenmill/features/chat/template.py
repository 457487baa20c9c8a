"""Runs a chat template in Jinja's sandbox, with the names that transformers gives it."""

import json
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, NoReturn

from jinja2 import TemplateError, TemplateSyntaxError, nodes
from jinja2.exceptions import SecurityError
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from tokenmill.io.conversations import ConversationError, Message

MARK = "730461958205913648"
"""Starts each mark that is put into text while it is rendered, and taken out afterwards.

Digits pass unchanged through `tojson`, `string`, `upper` and `trim`. The first digit does not occur
again, so digits beside a mark cannot shift it. The character after it says what it marks.
"""
GENERATION = f"{MARK}0"

Tools = Sequence[Mapping[str, Any]] | None

_DICT_ATTRIBUTES = frozenset(dir(dict))
_CAPTURING = (nodes.Macro, nodes.CallBlock, nodes.AssignBlock, nodes.FilterBlock)


class UnusableTemplateError(Exception):
    """A problem with the template itself, whatever the conversation."""


class _Generation(Extension):
    """Parses `{% generation %}`, and writes a mark at each of its ends if `marking` is set."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        edge = nodes.Output([nodes.Name("_generation_mark", "load")])
        return nodes.Scope([edge, *body, edge]).set_lineno(line)


class _Sandbox(ImmutableSandboxedEnvironment):
    def getattr(self, obj: Any, attribute: str) -> Any:
        """Reads `message.role` as the base class does, without its two exceptions."""
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        return super().getattr(obj, attribute)


class Template:
    def __init__(self, source: str, variables: Mapping[str, object], today: str) -> None:
        """`variables` are the special tokens by role, and the user's own. `today` is ISO 8601."""
        sandbox = _Sandbox(
            trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols]
        )
        sandbox.filters["tojson"] = _to_json
        try:
            tree = sandbox.parse(source)
            self._compiled = sandbox.from_string(source)
        except TemplateSyntaxError as error:
            cause = f"is not valid Jinja at line {error.lineno} ({error.message})"
            raise UnusableTemplateError(cause) from None
        except (RecursionError, SyntaxError):
            raise UnusableTemplateError("is nested too deeply") from None
        self._names = {
            **sandbox.globals,
            "raise_exception": _raise_exception,
            "strftime_now": lambda format: datetime.fromisoformat(today).strftime(format),
            "documents": None,
            **variables,
        }
        # Marks in text that the template goes on to work with could change what it writes.
        captured = any(map(_has_generation, tree.find_all(_CAPTURING)))
        self.has_marks = _has_generation(tree) and not captured
        """Whether `{% generation %}` shows where the assistant's turns are."""

    def render(
        self, messages: Sequence[Message], tools: Tools, *, prompt: bool = False, mark: str = ""
    ) -> str:
        """Returns the text, with `mark` at both ends of each `{% generation %}` block."""
        names = {
            **self._names,
            "messages": messages,
            "tools": tools,
            "add_generation_prompt": prompt,
            "_generation_mark": mark,
        }
        try:
            # `render` would copy the globals twice, which takes longer than most templates do.
            context = self._compiled.new_context(names, shared=True)
            return "".join(self._compiled.root_render_func(context))
        except SecurityError as error:
            raise UnusableTemplateError(f"does what Jinja's sandbox forbids ({error})") from None
        except Exception as error:  # A template's expressions can raise anything.
            raise ConversationError(
                f"the chat template refuses it ({str(error)[:300] or type(error).__name__}). "
                "Change the conversation, or choose another chat_template."
            ) from None


def _has_generation(tree: nodes.Node) -> bool:
    return any(name.name == "_generation_mark" for name in tree.find_all(nodes.Name))


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(
    value: object,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter would escape HTML."""
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )
