"""The flags that several commands share."""

from typing import Annotated, Literal

from typer import Argument, Option

Inputs = Annotated[
    list[str], Argument(metavar="INPUT...", help="Files, folders or globs.", show_default=False)
]
StoreFlag = Annotated[
    str | None, Option("--store", metavar="DIR", help="The store. Default: TOKENMILL_STORE.")
]
Workers = Annotated[int | None, Option(min=1, help="Worker processes. Default: the usable cores.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object instead of the summary.")]
Debug = Annotated[bool, Option("--debug", help="Show tracebacks and Prefect's log.")]
UnitFlag = Annotated[
    Literal["file", "line", "paragraph"] | None,
    Option("--unit", help="What one document of plain text is. Default: file."),
]
TextField = Annotated[str, Option(help="The field of a record that holds the text.")]
Collapse = Annotated[
    bool,
    Option("--collapse-whitespace", help="Turn a run of newlines, or of spaces, into just one."),
]
Engine = Annotated[
    Literal["auto", "fastokens", "reference"],
    Option(help="What encodes. All give the same ids; auto takes the fastest that can."),
]

TOKENIZER_HELP = "A Hub id, a folder, a tokenizer.json, or a release such as hi-en@3."
