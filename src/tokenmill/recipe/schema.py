"""The recipe's JSON Schema, for editors."""

from typing import Any

from tokenmill.recipe.recipe import Recipe

_TEXTS = {"type": "array", "items": {"type": "string"}}


def recipe_schema() -> dict[str, Any]:
    """The models' schema, widened by the short forms that a recipe may be written in."""
    schema = Recipe.model_json_schema()
    for model in (schema, *schema["$defs"].values()):
        for name, field in model.get("properties", {}).items():
            notes = {
                key: field.pop(key) for key in ("title", "description", "default") if key in field
            }
            forms = [item for form in field.get("anyOf", [field]) for item in _short_forms(form)]
            optional = [] if name in model.get("required", ()) else [{"type": "null"}]
            model["properties"][name] = {**notes, "anyOf": forms + optional}
    for name, model in schema["$defs"].items():
        if "dataset" in model.get("properties", ()):
            schema["$defs"][name] = {"anyOf": [model, {"type": "string"}]}
    filters = schema["$defs"]["FilterSettings"]
    filters["properties"]["language"]["anyOf"] += _short_forms(_TEXTS)
    schema["$defs"]["FilterSettings"] = {"anyOf": [filters, {"type": "string"}]}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def _short_forms(form: dict[str, Any]) -> list[dict[str, Any]]:
    if form.get("type") == "array":
        return [form, form["items"]]
    if form.get("type") == "object" and isinstance(form.get("additionalProperties"), dict):
        return [
            {
                **form,
                "additionalProperties": {"anyOf": _short_forms(form["additionalProperties"])},
            }
        ]
    if form.get("type") == "string" and "enum" not in form:
        return [form, {"type": "number"}]
    return [{"type": "boolean"}] if form.get("const") is False else [form]
