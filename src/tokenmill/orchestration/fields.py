"""The fields of a deployment's form: their titles, and messages that name them."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from prefect.context import FlowRunContext

from tokenmill.core.errors import TokenmillError

_TITLES = {
    "cluster": "Dask cluster",
    "force": "Stages to rebuild",
    "kind": "Kind of tokenizer",
    "kinds": "Kinds of tokenizer",
    "max_seq_length": "Longest sequence",
    "show": "Differences to list",
    "vary": "Settings to vary",
    "vocab_size": "Vocabulary size",
    "vocab_sizes": "Vocabulary sizes",
}
_FLAG = r"--[a-z]+(?:-[a-z]+)*"
_MENTION = re.compile(
    rf"""`[^`]*` | ^tokenmill\ .*  # A command stays as it is.
    | \ \((?P<aside>{_FLAG})(?:\ or\ {_FLAG}|\ on\ the\ command\ line|\ \w+)?\)
    | --debug\ shows\ (?P<debug>where|the\ traceback)
    | --set\ (?P<key>[\w.]+)=(?P<value>[A-Z]+)
    | --force\ (?P<stage>[a-z][a-z-]*)
    | (?<!\S)(?P<flag>{_FLAG})(?=[.,:;]?(?:\s|$))""",
    re.VERBOSE,
)


def title_of(parameter: str) -> str:
    return _TITLES.get(parameter, parameter.replace("_", " ").capitalize())


def with_fields(message: str, parameters: list[str]) -> str:
    """Return a message that names the form's fields in place of the command's flags."""

    def field(flag: str) -> str | None:
        name = flag.removeprefix("--").replace("-", "_")
        return next((f'"{title_of(p)}"' for p in parameters if p in (name, f"{name}s")), None)

    def reword(mention: re.Match[str]) -> str:
        if mention["aside"]:  # It follows the recipe's key, which is enough if there is no field.
            return f" ({title})" if (title := field(mention["aside"])) else ""
        if mention["debug"]:
            return f"The run's log shows {mention['debug']}"
        if mention["key"]:
            return f"{mention['key']}: {mention['value']} to the recipe"
        if mention["stage"]:
            form = "" if "force" in parameters else " of the pipeline"
            return f'{mention["stage"]} in "{title_of("force")}"{form}'
        return (mention["flag"] and field(mention["flag"])) or mention[0]

    return _MENTION.sub(reword, message)


def for_this_run(message: str) -> str:
    """Reword a message if the run has a form. One that a command started keeps its flags."""
    context = FlowRunContext.get()
    if context and context.flow and context.flow_run and context.flow_run.deployment_id:
        return with_fields(message, list(context.flow.parameters.properties))
    return message


@contextmanager
def errors_reworded() -> Iterator[None]:
    """Apply `for_this_run` to an error that leaves the block."""
    try:
        yield
    except TokenmillError as error:
        if (message := for_this_run(str(error))) != str(error):
            error.args = (message,)
        raise
