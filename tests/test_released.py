"""Nothing that commit 91bf76d released may break. These tests use only public interfaces.

`released/91bf76d.txt` lists its flags, recipe keys, names and arguments. `fixtures/91bf76d` has a
store, outputs, JSON and pickles that it made. Neither is ever rewritten.
"""

import inspect
import json
import pickle
import re
import shutil
import threading
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import pytest
import typer
import yaml
from tokenizers import Tokenizer

import tokenmill
from support import ROOT, ask_prefect, command, wait_for
from tokenmill.cli import app

FIXTURE = ROOT / "tests" / "fixtures" / "91bf76d"
LISTED = (ROOT / "tests" / "released" / "91bf76d.txt").read_text().splitlines()
RECIPES = ["trained", "loaded", "unigram", "wordpiece", "word", "like", "frozen", "downloaded"]
COMMANDS = {
    name: arguments
    for name, *arguments in map(str.split, (FIXTURE / "commands.txt").read_text().splitlines())
}
EXPORTED = {
    "tokenmill.recipe": """CorpusSettings EncodeSettings EngineChoice EvaluateSettings
        ExportSettings FeatureSettings Recipe Source Stage TokenizerKind TokenizerSettings Unit""",
    "tokenmill.store": "Address Artifact Store StoredFile find_store nearest_store",
    "tokenmill.workers": "Watch WorkerPool Workers usable_cores",
    "tokenmill.corpus.sampling": "Sample SampleResult ShardSample draw_sample",
}
METHODS = {
    "tokenmill:Recipe": "from_file with_overrides",
    "tokenmill.store:Store": """add address artifact check_format copy damaged digest find folder
        is_remote link manifest open path prepare read read_record recall remember write_record""",
    "tokenmill.tokens.reader:TokenReader": "sources windows",
    "tokenmill.workers:Watch": "advance log timeout",
    "tokenmill.workers:WorkerPool": "call close require run warm",
    "tokenmill.workers:Workers": "call close require run size",
}
FLOWS = {"build_corpus", "build_features", "compare_tokenizers", "parity", "pipeline", "sweep"}
EVENT = "tokenmill.tokenizer.released"


# The list


def has_argument(function, name, position):
    module = import_module("tokenmill.flows" if function in FLOWS else "tokenmill")
    found = getattr(module, function)
    parameters = list(inspect.signature(getattr(found, "fn", found)).parameters.values())
    return any(
        (parameter.name, parameter.kind) == (name, parameter.POSITIONAL_OR_KEYWORD)
        for parameter in parameters[int(position) :][:1]
    )


@cache
def commands():
    return typer.main.get_command(app).commands


def has_flag(name, flag):
    parameters = commands()[name].params
    if flag == "ARGUMENT":
        return any(parameter.param_type_name == "argument" for parameter in parameters)
    return any(flag in (*parameter.opts, *parameter.secondary_opts) for parameter in parameters)


@cache
def recipe_keys():
    """Return each dotted key of the recipe's JSON Schema, with its choices if it has any."""
    schema, keys = tokenmill.Recipe.model_json_schema(), {}

    def visit(node, key):
        keys.setdefault(key, []).extend(node.get("enum", [node.get("const")]))
        if "$ref" in node:
            visit(schema["$defs"][node["$ref"].rpartition("/")[2]], key)
        for inner in filter(None, [*node.get("anyOf", ()), node.get("items")]):
            visit(inner, key)
        for name, inner in node.get("properties", {}).items():
            visit(inner, f"{key}.{name}")

    visit(schema, "")
    return keys


def has_member(class_name, member):
    found = getattr(tokenmill, class_name)
    return hasattr(found, member) or member in inspect.signature(found).parameters


def has_name(module_name, name):
    module = import_module(module_name)
    return name in module.__all__ and hasattr(module, name)


CHECKS = {
    "argument": has_argument,
    "flag": has_flag,
    "key": lambda key: key in recipe_keys(),
    "member": has_member,
    "name": has_name,
    "value": lambda key, value: value in recipe_keys().get(key, ()),
}


def is_kept(line):
    kind, *words = line.split()
    return CHECKS[kind](*words)


def test_every_line_of_the_released_list_still_holds():
    assert len(LISTED) == 482
    assert [line for line in LISTED if not is_kept(line)] == []


@pytest.mark.parametrize(
    "line",
    [
        "argument pipeline recipe 1",
        "argument open_tokens absent 0",
        "flag gc ARGUMENT",
        "flag run --absent",
        "key .corpus.absent",
        "member Vocab absent",
        "name tokenmill absent",
        "value .sources.unit absent",
    ],
)
def test_a_line_that_does_not_hold_is_noticed(line):
    assert not is_kept(line)


def test_the_released_modules_and_classes_keep_their_names():
    for module, names in EXPORTED.items():
        assert [name for name in names.split() if not has_name(module, name)] == []
    for target, names in METHODS.items():
        assert [name for name in names.split() if not hasattr(resolve_name(target), name)] == []


def test_prefect_yaml_keeps_its_entry_points_and_its_event():
    from prefect.flows import load_flow_from_entrypoint

    text = (ROOT / "deployments" / "prefect.yaml").read_text()
    deployments = {entry["entrypoint"]: entry for entry in yaml.safe_load(text)["deployments"]}
    for name in FLOWS:
        assert f"tokenmill.flows.{name}" in deployments
        assert load_flow_from_entrypoint(f"tokenmill.flows.{name}").name == name.replace("_", "-")
    assert deployments["tokenmill.flows.compare_tokenizers"]["triggers"][0]["expect"] == [EVENT]


def test_a_new_tokenizer_still_emits_its_event(folder, prefect_server):
    arguments = "run", "loaded.yaml", "--set", "name=emitter", "--store", "store", "--json"
    assert command(*arguments, cwd=folder, env={"PREFECT_API_URL": prefect_server}).json
    query = {"event": {"name": [EVENT]}, "resource": {"id": ["tokenmill.recipe.emitter"]}}
    [event] = wait_for(
        lambda: ask_prefect(prefect_server, "events/filter", {"filter": query})["events"]
    )
    assert event["payload"] == {"release": "emitter@1", "tokenizers": ["emitter@1"]}


# The store, the outputs and the JSON


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "released")


def released_json(name):
    return json.loads((FIXTURE / "json" / f"{name}.json").read_text())


def fields(value, path=""):
    """Yield the dotted path of every field, and again with its type unless it is null."""
    yield path
    if isinstance(value, dict):
        for name, item in value.items():
            yield from fields(item, f"{path}.{name}")
    elif isinstance(value, list):
        for item in value:
            yield from fields(item, f"{path}[]")
    elif value is not None:
        yield f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"


def missing_fields(released, current):
    return sorted(set(fields(released)) - set(fields(current)))


def test_the_store_is_intact(folder):
    verified = command("verify", "--store", folder / "store", "--json").json
    assert (verified["ok"], verified["damaged"]) == (True, [])
    assert verified["files"] >= released_json("verify")["files"]


@pytest.mark.parametrize("name", RECIPES)
def test_each_release_opens_and_has_the_ids_of_its_text(folder, name):
    released, store = released_json(f"run-{name}"), folder / "store"
    release, eod = released["release"], released["tokens"]["eod_id"]
    plain = Tokenizer.from_file(
        released["tokenizer"]["path"].replace("/example", str(folder)) + "/tokenizer.json"
    )
    assert tokenmill.load_tokenizer(release, store).get_vocab() == plain.get_vocab()
    texts = list(tokenmill.open_corpus(release, "train", store)["text"])
    assert len(texts) == released["corpus"]["documents"]["train"] > 0
    expected = [[*plain.encode(text, add_special_tokens=False).ids, eod] for text in texts]
    assert [ids.tolist() for ids in tokenmill.open_tokens(release, "train", store)] == expected


@pytest.fixture
def web(folder):
    """Serve the folder on loopback, and point the recipe that downloads at it."""
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        recipe = folder / "downloaded.yaml"
        recipe.write_text(re.sub(r":\d+/", f":{server.server_port}/", recipe.read_text()))
        yield
        server.shutdown()


@pytest.mark.usefixtures("web")
@pytest.mark.parametrize("name", RECIPES)
def test_an_unchanged_recipe_rebuilds_no_tokenizer_and_no_shard(folder, name):
    released = released_json(f"run-{name}")
    arguments = "run", f"{name}.yaml", "--store", "store", "--no-prefect", "--json"
    result = command(*arguments, cwd=folder, env={"NO_PROXY": "127.0.0.1"}).json

    new_keys = {path.name for path in folder.glob("store/keys/*")} - {
        path.name for path in FIXTURE.glob("store/keys/*")
    }
    new_kinds = {json.loads((folder / "store/keys" / key).read_text())["kind"] for key in new_keys}
    # The report's text may be reworded, and the folder that exports are copied to has moved.
    # The card's folder has gained a default that transformers 4 needs.
    assert new_kinds <= {
        "report",
        "copy-export",
        "card",
        "coverage",
        "set-sample",
        "costs",
        "audit",
    }
    rebuilt = {stage for stage, counts in result["stages"].items() if counts["built"]}
    assert rebuilt <= {"report", "export", "card", "coverage", "costs", "audit"}
    for part in ("corpus", "tokenizer", "tokens", "features"):
        assert (result[part] or {}).get("version") == (released[part] or {}).get("version")
    assert [export["version"] for export in result["exports"]] == [
        export["version"] for export in released["exports"]
    ]
    assert not result["tokenizer_changed"]
    assert missing_fields({**released, "warnings": []}, result) == []


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_keeps_its_json_fields_and_the_ids_that_it_writes(folder, name):
    (folder / "first").mkdir()
    ran = command(*COMMANDS[name], "--json", cwd=folder)
    # The two tokenizers that `parity` compares differ, so that its JSON has a difference.
    assert ran.status == (name == "parity"), ran.err
    assert missing_fields(released_json(name), json.loads(ran.out)) == []
    for path in FIXTURE.glob("out/**/*"):
        current = folder / path.relative_to(FIXTURE)
        if path.suffix in (".npz", ".bin", ".idx") or path.name == "tokenizer.json":
            assert current.read_bytes() == path.read_bytes(), path
        elif path.suffix == ".json":
            assert missing_fields(*(json.loads(file.read_text()) for file in (path, current))) == []


# Pickles


def test_a_pickled_vocab_loads_and_works():
    vocab = pickle.loads((FIXTURE / "pickles" / "vocab.pickle").read_bytes())
    assert type(vocab) is tokenmill.Vocab
    assert vocab.get_itos() == ["<unk>", "the", "mill"]
    assert vocab.lookup_indices(["mill", "river"]) == [2, 0]


@pytest.mark.parametrize("name", sorted(path.stem for path in FIXTURE.glob("pickles/*.json")))
def test_a_pickled_reader_loads_and_gives_the_same_items(folder, name):
    # These pickles are in protocol 0, which is text, so a path in them can be replaced.
    path = Path(folder, "pickles", name)
    text = path.with_suffix(".pickle").read_text().replace("/example", str(folder))
    reader = pickle.loads(text.encode("raw_unicode_escape"))
    expected = json.loads(path.with_suffix(".json").read_text())
    assert expected
    for copy in (reader, pickle.loads(pickle.dumps(reader))):
        assert json.loads(json.dumps(list(copy), default=lambda array: array.tolist())) == expected
