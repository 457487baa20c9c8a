"""Chooses the chat template, and the step that checks it and saves it with the tokenizer."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tokenmill.core.digests import digest_of_value
from tokenmill.core.errors import InputError
from tokenmill.core.outputs import write_json
from tokenmill.core.urls import user_path
from tokenmill.execution.steps import BuildContext, Outcome
from tokenmill.execution.workspace import Workspace
from tokenmill.features.markers import MarkedTokenizer, MarkersStep
from tokenmill.features.steps import FeatureStep
from tokenmill.recipe import FeatureSettings
from tokenmill.store import Artifact, Store, StoredFile
from tokenmill.store.records import Record
from tokenmill.tokenizer.stored import CONFIG, StoredTokenizer

if TYPE_CHECKING:
    from tokenmill.features.chat.renderer import ChatFormat

BUILT_IN = {
    "chatml": ("<|im_start|>", "<|im_end|>"),
    "llama3": ("<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"),
    "alpaca": (),
}
"""The templates that come with tokenmill, and the special tokens that each needs."""
_FORMAT, _MID_TEXT = "chat_format.json", "mid_text.json"
_MAX_TEMPLATE_BYTES = 1_000_000
_THINKING = re.compile(r"\W*(think|thinking|thought|reasoning)\W*", re.IGNORECASE)
_NAMES = ", ".join(BUILT_IN)


class Choice(NamedTuple):
    name: str
    """What errors call it."""
    source: str
    tool_source: str | None = None
    built_in: bool = False
    is_default: bool = False


@dataclass(frozen=True)
class ChatTokenizer:
    marked: MarkedTokenizer
    """Its config has the template."""
    versions: tuple[str, ...]
    chat_format: StoredFile
    mid_text: StoredFile | None
    """The tokenizer.json for text after a special token, if that gets no prefix space."""
    template: str
    end_of_turn: str | None
    end_of_turn_id: int | None
    pad_id: int

    def read_format(self, store: Store) -> "ChatFormat":
        from tokenmill.features.chat.renderer import ChatFormat

        return ChatFormat(**json.loads(store.read(self.chat_format)))


def with_template(
    workspace: Workspace, settings: FeatureSettings, tokenizer: StoredTokenizer
) -> ChatTokenizer:
    """Gives the tokenizer its template, and the special tokens that a built-in one needs."""
    config = json.loads(workspace.store.read(tokenizer.config))
    choice = _choose(settings.chat_template, config, tokenizer.label, workspace.folder)
    markers = BUILT_IN[choice.name] if choice.built_in else ()
    [marked] = workspace.build([MarkersStep(tokenizer, markers, ())])
    variables, allowed = settings.template_variables or {}, settings.allowed_special
    [chat] = workspace.build([TemplateStep(marked, choice, variables, allowed, tokenizer.label)])
    return chat


def _choose(name: str | None, config: Record, label: str, folder: Path) -> Choice:
    own = _templates_in(config)
    if name is None:
        if "default" not in own:
            has = (
                f"no default chat template (it has {', '.join(own)})" if own else "no chat template"
            )
            raise InputError(
                f"tokenizer {label}: has {has}. Set features.chat_template (--chat-template) to "
                f"{_NAMES} or a .jinja file, or use the tokenizer of an instruction-tuned model."
            )
        return Choice(f"of {label}", own["default"], own.get("tool_use"), is_default=True)
    if name in own:
        return Choice(f"{name} of {label}", own[name])
    if name in BUILT_IN:
        source = (files(__package__) / "templates" / f"{name}.jinja").read_text("utf-8")
        return Choice(name, source, built_in=True)
    path = folder / user_path(name)
    if "{%" in name or not path.is_file():
        raise InputError(
            f"features.chat_template: {name[:80]!r} is neither a file nor a name. Give a .jinja "
            f"file, or one of {', '.join([*own, *BUILT_IN])}."
        )
    if path.stat().st_size > _MAX_TEMPLATE_BYTES and path.suffix != ".json":
        raise InputError(f"{name}: over the limit of 1 MB for a template. Give the .jinja file.")
    try:
        source = path.read_text("utf-8-sig")
        if path.suffix != ".json":
            return Choice(name, source)
        found = _templates_in(json.loads(source))
        return Choice(name, found["default"], found.get("tool_use"))
    except UnicodeDecodeError:
        raise InputError(f"{name}: not UTF-8. Save the template as UTF-8.") from None
    except (ValueError, LookupError, AttributeError, TypeError):
        raise InputError(f'{name}: has no "chat_template". Give a .jinja file.') from None


def _templates_in(config: Record) -> dict[str, str]:
    given = config.get("chat_template") or {}
    if isinstance(given, list):
        return {entry["name"]: entry["template"] for entry in given}
    return {"default": given} if isinstance(given, str) else dict(given)


@dataclass(frozen=True)
class TemplateStep(FeatureStep[ChatTokenizer]):
    """Refuses a template whose mask or ids would be wrong, before any conversation is encoded."""

    kind = "chat-template"
    code_version = 1

    tokenizer: MarkedTokenizer
    choice: Choice
    variables: Mapping[str, Any]
    allowed: tuple[str, ...]
    title: str

    @property
    def label(self) -> str:
        return f"template {self.choice.name}"

    @property
    def needs(self) -> Sequence[str]:
        return [self.tokenizer.version]

    def settings(self) -> Record:
        return {
            "chat_template": digest_of_value(list(self.choice[1:])),
            "template_variables": dict(self.variables),
            "allowed_special": sorted(self.allowed),
        }

    def inputs(self) -> object:
        return self.tokenizer.version

    def build(self, context: BuildContext) -> Outcome:
        import orjson

        from tokenmill.features.chat.renderer import Renderer
        from tokenmill.features.chat.template import UnusableTemplateError
        from tokenmill.features.encoder import without_prefix_space

        config = json.loads(context.store.read(self.tokenizer.config))
        definition = context.store.read(self.tokenizer.definition)
        spec = orjson.loads(definition)
        if (splitter := without_prefix_space(spec["pre_tokenizer"])) != spec["pre_tokenizer"]:
            (context.folder / _MID_TEXT).write_bytes(
                orjson.dumps({**spec, "pre_tokenizer": splitter})
            )
        try:
            chat_format = self._format(config, spec["added_tokens"])
            sources = filter(None, (chat_format.source, chat_format.tool_source))
            end_of_turn, *_ = (Renderer(source, chat_format).check() for source in sources)
        except UnusableTemplateError as error:
            fix = "" if str(error).endswith(".") else f". Fix it, or set chat_template to {_NAMES}."
            raise InputError(f"The chat template {self.choice.name} {error}{fix}") from None
        write_json(context.folder / _FORMAT, asdict(chat_format))
        if not self.choice.is_default:
            named = {"default": chat_format.source, "tool_use": chat_format.tool_source}
            listed = [{"name": name, "template": source} for name, source in named.items()]
            config["chat_template"] = listed if chat_format.tool_source else chat_format.source
        (context.folder / CONFIG).write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")
        ids = chat_format.control
        return Outcome(
            {
                "end_of_turn": end_of_turn,
                "end_of_turn_id": ids.get(end_of_turn or ""),
                "pad_id": ids.get(config.get("pad_token"), self.tokenizer.markers.eos),
            }
        )

    def open(self, store: Store, artifact: Artifact) -> ChatTokenizer:
        return ChatTokenizer(
            replace(self.tokenizer, config=artifact.files[CONFIG]),
            (self.tokenizer.version, artifact.version),
            artifact.files[_FORMAT],
            artifact.files.get(_MID_TEXT),
            self.choice.name,
            **artifact.statistics,
        )

    def _format(self, config: Record, added: list[Record]) -> "ChatFormat":
        from tokenmill.features.chat.renderer import PROBE, ChatFormat
        from tokenmill.features.chat.template import Template
        from tokenmill.io.conversations import ConversationError

        ids = {token["content"]: token["id"] for token in added if token["content"].strip()}
        if unknown := next((token for token in self.allowed if token not in ids), None):
            raise InputError(
                f'features.allowed_special: "{unknown}" is not a special token of {self.title}. '
                "Remove it."
            )
        roles = {k: v for k, v in config.items() if k.endswith("_token") and isinstance(v, str)}
        source, variables = self.choice.source, {**roles, **self.variables}
        if (
            self.choice.built_in
            and ids.get(roles.get("bos_token")) in self.tokenizer.markers.before
        ):
            source = "{{- bos_token }}\n" + source
        sources = source + (self.choice.tool_source or "")
        # The day stays with the artifact, so that shards that are built later agree with the first.
        today = f"{datetime.now():%Y-%m-%d}" if "strftime_now" in sources else "2000-01-01"
        try:
            frame = Template(source, variables, today).render(PROBE, None, prompt=True)
        except ConversationError:  # The check reports it.
            frame = ""
        # Some tokenizers open and end turns with added tokens that they do not call special.
        guarded = {token["content"] for token in added if token["special"]}
        guarded |= {token for token in ids if token in frame and not _THINKING.fullmatch(token)}
        guarded |= {*(config.get("chat_control_tokens") or ()), *self.tokenizer.markers.tokens}
        # Others, such as <tool_call>, are split out too, or their text would be encoded slowly.
        plain = (t["content"] for t in added if not (t["normalized"] or t["single_word"]))
        others = {token for token in plain if token in sources} - guarded
        control = {token: number for token, number in ids.items() if token in guarded | others}
        allowed = sorted({*self.allowed, *others} & control.keys())
        return ChatFormat(source, self.choice.tool_source, variables, today, control, allowed)
