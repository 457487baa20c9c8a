"""A recipe's deployments: prefect.yaml filled in, and the form that the UI shows for each."""

import re
from pathlib import Path
from typing import Any

import yaml
from prefect import Flow
from prefect.client.schemas.schedules import CronSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.utilities.callables import ParameterSchema

from tokenmill import __version__, flows
from tokenmill.deployments.request import Target, WorkerOptions
from tokenmill.orchestration.private import set_form
from tokenmill.recipe import Recipe, TokenizerSettings

_VARIABLE = re.compile(r"\{\{ \$TOKENMILL_(\w+) \}\}")
_TITLES = {
    "cluster": "Dask cluster",
    "force": "Stages to rebuild",
    "kind": "Kind of tokenizer",
    "kinds": "Kinds of tokenizer",
    "max_seq_length": "Longest sequence",
    "show": "Differences to list",
    "train_tokens": "Training tokens",
    "vary": "Settings to vary",
    "vocab_size": "Vocabulary size",
    "vocab_sizes": "Vocabulary sizes",
}
_COUNTS = ("max_seq_length", "model_width", "vocab_size", "workers")


def nightly(timezone: str) -> CronSchedule:
    """Return the schedule of prefect.yaml, in this time zone."""
    [cron] = [item["cron"] for entry in _entries() for item in entry.get("schedules", ())]
    return CronSchedule(cron=cron, timezone=timezone)


def deployments_of(
    target: Target, worker_options: WorkerOptions, pool: str | None
) -> list[RunnerDeployment]:
    """Return the deployments that apply to a recipe.

    With no pool they are for `serve`, which starts no run that it was not asked for.
    They name no schedule, since applying them would then replace those that were made in the UI.
    """
    recipe = target.recipe
    values = {"NAME": recipe.name, "RECIPE": target.path, "STORE": target.store, "POOL": pool}
    made = []
    for entry in _filled(_entries(), values):
        function = entry["entrypoint"].rpartition(".")[2]
        if not _applies(function, recipe):
            continue
        flow = getattr(flows, function)
        deployment = RunnerDeployment(
            name=entry["name"],
            flow_name=flow.name,
            entrypoint=entry["entrypoint"],
            description=flow.description,
            version=__version__,
            tags=list(dict.fromkeys(entry["tags"])),
            parameters=entry["parameters"] | worker_options.parameters,
            concurrency_limit=entry["concurrency_limit"].pop("limit"),
            concurrency_options=entry["concurrency_limit"],
            triggers=entry.get("triggers", []) if pool else [],
            work_pool_name=pool,
            job_variables=entry["work_pool"]["job_variables"] if pool else {},
        )
        set_form(deployment, _form_of(flow, recipe))
        made.append(deployment)
    return made


def _applies(flow: str, recipe: Recipe) -> bool:
    sets = recipe.evaluate and recipe.evaluate.sets
    can_score = sets or (recipe.sources and recipe.corpus.holdout)
    needs = {
        "build_corpus": recipe.sources,
        "sweep": can_score and recipe.sources and not recipe.tokenizer.load,
        "compare_tokenizers": can_score,
        "build_features": recipe.features,
    }
    return bool(needs.get(flow, True))


def _entries() -> Any:
    return yaml.safe_load(Path(__file__).with_name("prefect.yaml").read_text())["deployments"]


def _filled(value: Any, values: dict[str, Any]) -> Any:
    if isinstance(value, dict):
        return {key: _filled(item, values) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, values) for item in value]
    if isinstance(value, str):
        return _VARIABLE.sub(lambda variable: str(values[variable[1]]), value)
    return value


class _Form(ParameterSchema):
    """Prefect's schema of parameters, with one more key."""

    additionalProperties: bool  # noqa: N815 (JSON Schema's name)
    """If false, the server refuses a run with a misspelt parameter when it is submitted."""


def _form_of(flow: Flow[..., Any], recipe: Recipe) -> ParameterSchema:
    """Return a form with one plain input for each parameter. Prefect draws a union as tabs."""
    now = {
        "kind": None if recipe.tokenizer.like else recipe.tokenizer.trained_kind,
        "vocab_size": recipe.tokenizer.vocab_size,
        "max_seq_length": recipe.features and recipe.features.max_seq_length,
    }
    fields = {}
    for name, schema in flow.parameters.properties.items():
        if name in _not_for(recipe.tokenizer):
            continue
        field = _plain(schema) | {"title": _TITLES.get(name, name.replace("_", " ").capitalize())}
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
    """Return a field's schema with each union replaced by its first member."""
    plain = schema.get("anyOf", [{}])[0] | schema
    plain = {key: value for key, value in plain.items() if key != "anyOf" and value is not None}
    return plain | ({"items": _plain(plain["items"])} if "items" in plain else {})
