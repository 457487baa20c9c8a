"""A flow's parameters, as the form that Prefect's UI shows."""

from typing import Any

from prefect import Flow
from prefect.utilities.callables import ParameterSchema

from tokenmill.orchestration.fields import title_of
from tokenmill.recipe import Recipe, TokenizerSettings

_COUNTS = ("max_seq_length", "vocab_size", "workers")


class _Form(ParameterSchema):
    additionalProperties: bool  # noqa: N815 (JSON Schema's name)
    """If false, the server refuses a run with a misspelt parameter when it is submitted."""


def form_of(flow: Flow[..., Any], recipe: Recipe) -> ParameterSchema:
    """One plain input for each parameter. Prefect would draw a union as tabs, with JSON in some."""
    now = {
        "kind": None if recipe.tokenizer.like else recipe.tokenizer.trained_kind,
        "vocab_size": recipe.tokenizer.vocab_size,
        "max_seq_length": recipe.features and recipe.features.max_seq_length,
    }
    fields = {}
    for name, schema in flow.parameters.properties.items():
        if name in _not_for(recipe.tokenizer):
            continue
        field = _plain(schema) | {"title": title_of(name)}
        if name in _COUNTS:
            field["minimum"] = 1
        if name == "recipe":
            field["description"] = "The path of its YAML file, which each run reads afresh."
        field["description"] = field["description"].replace("Unset:", "Empty:")
        # Not a default: that would override the recipe once the recipe had been edited.
        if value := now.get(name):
            field["description"] += f" Empty: the recipe's ({value} when it was deployed)."
        fields[name] = field
    return _Form(
        title="Parameters",
        type="object",
        properties=fields,
        required=flow.parameters.required,
        additionalProperties=False,
    )


def _not_for(settings: TokenizerSettings) -> list[str]:
    """Return the parameters that do not apply to this tokenizer."""
    if settings.base:
        return ["kind", "kinds", *(["vocab_size", "vocab_sizes"] if settings.extend else [])]
    return ["new_tokens", *(["kind", "vocab_size"] if settings.load else [])]


def _plain(schema: dict[str, Any]) -> dict[str, Any]:
    """A union becomes its first member, and a field that may be None is left empty instead."""
    plain = schema.get("anyOf", [{}])[0] | schema
    plain = {key: value for key, value in plain.items() if key != "anyOf" and value is not None}
    return plain | ({"items": _plain(plain["items"])} if "items" in plain else {})
