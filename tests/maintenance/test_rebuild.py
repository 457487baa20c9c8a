"""An output folder's recipe builds its release again, in an empty store somewhere else."""

import json
import shutil

import pytest
import yaml

import tokenmill
from loopback import Loopback
from support import ROOT, example_texts, in_process, run_here, write_jsonl
from tokenmill import Recipe
from tokenmill.core.errors import InputError

RULES = """
from pathlib import Path
from words import NEW

def scrub(document):
    old = (Path(__file__).parent / "lists" / "old.txt").read_text()
    return document["text"].replace(old, NEW)
"""


def files_in(folder, *patterns):
    found = (path for pattern in patterns or ["**/*"] for path in folder.glob(pattern))
    return {str(p.relative_to(folder)): p.read_bytes() for p in found if p.is_file()}


def data_in(folder):
    return files_in(
        folder, "**/*.npz", "**/*.bin", "**/*.idx", "**/*.parquet", "tokenizer/tokenizer.json"
    )


@pytest.fixture
def elsewhere(project, tmp_path_factory):
    """Copies the output folder and the data to another place, and deletes the whole project."""

    def move(*data):
        other = tmp_path_factory.mktemp("colleague")
        for name in ("out", "news.jsonl", "notes", *data):
            shutil.move(project.folder / name, other / name)
        shutil.rmtree(project.folder)
        return other

    return move


def rebuild(folder, name="out", **overrides):
    recipe = Recipe.from_file(folder / name / "recipe.yaml").with_overrides(overrides)
    return run_here(recipe.with_out(folder / "rebuilt"), folder / "fresh")


def test_a_trained_release_with_filter_code_gives_the_same_files(project, elsewhere):
    (project.folder / "code" / "lists").mkdir(parents=True)
    for name, text in (("rules.py", RULES), ("words.py", "NEW = 'THE'"), ("lists/old.txt", "the")):
        (project.folder / "code" / name).write_text(text)
    write_jsonl(project.folder / "test.jsonl", example_texts()[:2])
    function = {"function": "code/rules.py:scrub", "depends_on": "code/lists/old.txt"}
    project.run(
        out="out",
        corpus={"filters": [function, "quality"], "holdout": 0.2, "dedup": True},
        tokenizer={"vocab_size": 400},
        evaluate={"sets": "test.jsonl", "compare": "tok"},
        export=["megatron", "parquet"],
    )
    other = elsewhere("test.jsonl")
    before = files_in(other / "out")

    result = rebuild(other)

    assert (result.rebuild.same, result.rebuild.inputs, result.warnings) == (True, [], [])
    assert ("Rebuild", "gave the same bytes as test@1") in result.lines()
    assert files_in(other / "out") == before
    again = files_in(other / "rebuilt")
    assert again.keys() == before.keys()
    differing = {name for name in before if before[name] != again[name]}
    assert differing <= {"recipe.yaml", ".tokenmill-out.json", "README.md"}
    pinned = yaml.safe_load(before["recipe.yaml"])
    assert (pinned["tokenizer"]["kind"], pinned["tokenizer"]["pattern"]) == ("bpe", "o200k")
    assert (pinned["corpus"]["near_dedup"], pinned["encode"]["prepend_bos"]) == (False, False)
    assert pinned["corpus"]["filters"][1]["quality"]["min_words"] == 2
    assert {"python", "tokenmill", "tokenizers", "pyarrow"} <= pinned["rebuilds"]["packages"].keys()


def test_a_frozen_tokenizer_is_kept_and_not_trained_again(project, elsewhere):
    chats = [
        {"messages": [{"role": r, "content": t} for r in ("user", "assistant")]} for t in "abc"
    ]
    (project.folder / "chats.jsonl").write_text("\n".join(map(json.dumps, chats)))
    (project.folder / "t.jinja").write_text(
        "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}{% endfor %}"
        "{% if add_generation_prompt %}assistant: {% endif %}"
    )
    project.run(
        out="out",
        tokenizer={"vocab_size": 400, "freeze": True, "add_tokens": ["zebra"]},
        features={"format": "chat", "sources": "chats.jsonl", "chat_template": "t.jinja"},
        mix={"tokens": 3000},
        export=["megatron", "parquet", "shards"],
    )
    assert project.grow().release == "test@2"
    assert project.ask("gc", "--keep", 1).status == 0
    shutil.rmtree(project.folder / "out")
    assert project.ask("get", "test@2", "--out", project.folder / "out").status == 0
    other = elsewhere("chats.jsonl")

    result = rebuild(other)

    assert (result.rebuild.same, result.rebuild.inputs) == (True, [])
    assert data_in(other / "rebuilt") == data_in(other / "out")
    assert not list((other / "out").rglob("training_sketch.npy"))


def test_a_tokenizer_from_another_release_is_copied(project, elsewhere):
    project.run(name="base", tokenizer={"vocab_size": 300})
    project.run(name="test", out="out", tokenizer={"extend": "base@1", "new_tokens": 20})
    other = elsewhere()
    assert rebuild(other).rebuild.same
    assert data_in(other / "rebuilt") == data_in(other / "out")


def test_a_hub_tokenizer_is_pinned_to_its_commit(project, hub):
    commit = hub("openai-community/gpt2").parent.name
    project.run(out="out", tokenizer={"load": "openai-community/gpt2"}, encode=False)
    recipe = Recipe.from_file(project.folder / "out" / "recipe.yaml")
    assert recipe.tokenizer.load == f"openai-community/gpt2@{commit}"


def test_a_rebuild_names_the_input_and_the_package_that_differ(project, elsewhere):
    project.run(out="out")
    other = elsewhere()
    (other / "notes" / "07.txt").write_text("Another text.")
    recipe = other / "out" / "recipe.yaml"
    recipe.write_text(recipe.read_text().replace("numpy: ", "numpy: 0."))

    result = rebuild(other)

    assert (result.rebuild.same, result.rebuild.outputs) == (False, ["corpus", "tokens"])
    assert result.rebuild.inputs == ["notes: changed: 07.txt"]
    assert [text.split()[0] for text in result.rebuild.packages] == ["numpy"]
    assert "07.txt" in result.warnings[0]


def test_the_data_is_found_when_it_or_the_folder_has_moved_alone(project, tmp_path_factory):
    project.run(out="out")
    other = tmp_path_factory.mktemp("other")
    shutil.copytree(project.folder / "out", other / "out")
    assert rebuild(other).rebuild.same
    (project.folder / "news.jsonl").rename(other / "renamed.jsonl")
    result = rebuild(other, **{"sources.0.path": str(other / "renamed.jsonl")})
    assert (result.rebuild.same, result.rebuild.inputs) == (True, [])


def test_a_rebuild_leaves_its_folder_its_exports_and_the_latest_release_alone(project):
    project.run(out="out", export={"format": "megatron", "out": "mega/train"})
    recipe = Recipe.from_file(project.folder / "out" / "recipe.yaml")
    (project.folder / "notes" / "07.txt").write_text("Another text.")
    before = files_in(project.folder, "out/**/*", "mega/*")
    assert run_here(recipe, project.store).release == "test-trial@1"
    with pytest.raises(InputError, match="which its rebuild would replace"):
        run_here(recipe.with_out(project.folder / "out"), project.store)
    assert files_in(project.folder, "out/**/*", "mega/*") == before


def test_a_recipe_of_the_user_in_the_folder_stays(project):
    (project.folder / "recipe.yaml").write_text("mine")
    outputs = project.run(out=".").outputs
    assert (project.folder / "recipe.yaml").read_text() == "mine"
    assert run_here(outputs.recipe, project.folder / "fresh").rebuild.same


def test_a_release_from_stages_in_python_is_built_again(project):
    def short(document):
        return len(document["text"]) < 10_000

    def release(out, **settings):
        with in_process(project.recipe, project.store):
            corpus = tokenmill.build_corpus("news.jsonl", **settings)
            tokenizer = tokenmill.train_tokenizer(corpus, vocab_size=300)
            scores = tokenmill.evaluate_tokenizer(tokenizer, sets="test.jsonl")
            tokens = tokenmill.encode_corpus(corpus, tokenizer)
            return tokenmill.publish_release(out, tokens=tokens, evaluation=scores, out=out)

    write_jsonl(project.folder / "test.jsonl", example_texts()[:2])
    release("plain")
    assert rebuild(project.folder, "plain").rebuild.same
    assert "short was a function from Python" in release("own", filters=[short]).warnings[-1]
    assert "< 10_000" in (project.folder / "own/recipe-files/filters/short/short.py").read_text()
    with pytest.raises(InputError, match="was a function from Python"):
        rebuild(project.folder, "own")


def test_the_folder_holds_no_secret(project):
    token = "hf_" + "aB1" * 12
    config = project.folder / "tok" / "tokenizer_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"token": token}))
    (project.folder / "rules.py").write_text("API_KEY = 'hunter2hunter2'\ndef a(d): return True")
    (project.folder / "plain.py").write_text("token = '<|endoftext|>'\ndef b(d): return True")
    (project.folder / ".env").write_text("X=swordfish")
    filters = ["rules.py:a", "plain.py:b", {"function": "plain.py:b", "depends_on": ".env"}]
    result = project.run(out="out", corpus={"filters": filters})

    everything = b"".join(files_in(project.folder / "out").values())

    assert not [
        secret for secret in (token, "hunter2", "swordfish") if secret.encode() in everything
    ]
    assert b"def b(d)" in everything
    assert [warning.split()[0] for warning in result.warnings] == ["rules.py", ".env"]
    assert rebuild(project.folder).rebuild.same


def test_no_url_of_any_set_keeps_its_secret_in_the_folder_or_the_store(project, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with Loopback() as server:
        server.files["set.txt"] = b"The ferry leaves at dawn, and the boatman counts us twice."
        url = server.url.replace("//", "//ann:hunter2@") + "/set.txt?sig=swordfish"
        sets = [{"path": url, "language": "en"}]
        project.run(
            out="out",
            corpus={"keep_out": sets, "decontaminate": sets, "exclude": {"documents": sets}},
            tokenizer={"vocab_size": 300},
            evaluate={"sets": sets},
        )
    for folder in (project.folder / "out", project.store):
        for name, data in files_in(folder).items():
            assert b"hunter2" not in data, name
            assert b"swordfish" not in data, name


@pytest.mark.parametrize(
    ("version", "release"), [("91bf76d", "frozen@2"), ("c4faeab", "cleaned@1")]
)
def test_a_release_of_an_older_version_is_built_again(project, version, release):
    shutil.copytree(ROOT / "tests" / "fixtures" / version, old := project.folder / "old")
    project.store = old / "store"
    assert project.ask("get", release, "--out", old / "got").status == 0
    result = rebuild(old, "got")
    assert (result.rebuild.outputs, result.rebuild.inputs) == ([], [])
