"""Small jobs that together build every kind of step. test_golden.py checks what they give."""

import base64
import io
import json
import shutil
import zipfile
from unittest import mock

import tokenmill
from support import EXAMPLES, command, example_texts, in_process, run_here
from tokenmill.evaluation import bigram
from tokenmill.pipeline.sweep import run_sweep
from tokenmill.recipe import ModelSettings

HINDI = {"name": "hi", "path": "corpus/hi.jsonl", "language": "hi"}
ENGLISH = {"name": "en", "path": "corpus/en.jsonl", "language": "en"}
WEB = {"name": "web", "path": "web.jsonl", "language": "en", "keep_fields": ["url"]}
SETS = [
    {"name": f"set-{code}", "path": f"eval/{code}.txt", "unit": "line", "language": code}
    for code in ("hi", "en")
]
BASE = "bpe@1"
NO_CORPUS = {"sources": [], "tokenizer": {"load": BASE}}


def tokenizer_only(**settings):
    return {"tokenizer": settings, "encode": False}


def recipes(url):
    """Return what each job's recipe changes of the defaults, in the order in which they run."""
    return {
        "bpe": {
            "corpus": {"holdout": 0.2, "normalize": "nfc", "collapse_whitespace": True},
            "tokenizer": {"vocab_size": 500, "sample_mb": 0.01, "freeze": True},
            "evaluate": {"sets": SETS},
            "export": [
                {"format": "megatron", "shuffle": 1, "out": "exported/train"},
                {"format": "shards", "split": "all"},
                *({"format": name} for name in ("npz", "nanogpt", "llmc", "parquet")),
                {"format": "megatron", "mix": {"tokens": 5000, "weights": {"hi": 3, "en": 1}}},
            ],
        },
        "cleaned": {
            "sources": [ENGLISH, WEB],
            "corpus": {
                "holdout": 0.2,
                "filters": ["language", "quality"],
                "decontaminate": [SETS[1]],
                "dedup": True,
                "near_dedup": True,
            },
            "tokenizer": {"load": BASE, "add_tokens": ["Kesarpur"]},
        },
        "crawled": {
            "sources": [{**WEB, "name": "crawl", "path": "crawl.jsonl"}],
            "corpus": {
                "holdout": 0,
                "filters": ["repair", "pii"],
                "line_dedup": True,
                "exclude": {"sites": ["gone.example"]},
            },
            "tokenizer": {"load": BASE},
            "export": [{"format": "parquet", "pack": 256}, {"format": "llamafactory", "pack": 256}],
        },
        "kept-out": {
            "sources": [WEB],
            "corpus": {"holdout": 0.5, "keep_out": [SETS[1]]},
            "tokenizer": {"load": BASE},
        },
        "overlap": {
            "sources": [WEB],
            "corpus": {"holdout": 0, "keep_out": False},
            "tokenizer": {"load": BASE},
            "evaluate": {"sets": [SETS[1]]},
            "encode": False,
        },
        "lossy": {**tokenizer_only(kind="wordpiece", vocab_size=300), "evaluate": {"sets": SETS}},
        "downloaded": {
            "sources": [
                {"name": "file", "path": f"{url}/lines.txt", "unit": "line"},
                {"name": "member", "path": f"zip://*.txt::{url}/texts.zip", "max_documents": 1},
            ],
            "tokenizer": {"load": BASE},
        },
        "superbpe": tokenizer_only(kind="superbpe", vocab_size=500),
        "unigram": {"tokenizer": {"kind": "unigram", "vocab_size": 500}},
        "wordpiece": {"tokenizer": {"kind": "wordpiece", "vocab_size": 500}},
        "word": tokenizer_only(kind="word", vocab_size=500),
        "balance": tokenizer_only(vocab_size=400, balance="parity", balance_sets=SETS),
        "like": tokenizer_only(like=BASE, vocab_size=400),
        "extend": tokenizer_only(extend=BASE, new_tokens=40),
        "prune": tokenizer_only(prune=BASE, vocab_size=400),
        "ranks": {
            "sources": [ENGLISH],
            "tokenizer": {
                "load": "ranks.tiktoken",
                "pattern": "gpt2",
                "add_special_tokens": [{"eos_token": "<|endoftext|>"}],
            },
        },
        "t5style": {**NO_CORPUS, "features": examples("t5style", "qa/questions.jsonl")},
        "squad": {**NO_CORPUS, "features": examples("squad", "qa/questions.jsonl")},
        "dialog": {**NO_CORPUS, "features": examples("dialog", "dialogues.jsonl")},
        "chat": {
            **NO_CORPUS,
            "features": examples("chat", "chats.jsonl", chat_template="chatml", dedup=True),
        },
        "packed": {
            **NO_CORPUS,
            "features": examples("chat", "chats.jsonl", chat_template="llama3", pack=True),
        },
    }


def examples(layout, path, **settings):
    return {"format": layout, "sources": [path], "holdout": 0.3, "max_seq_length": 400, **settings}


def write_inputs(folder):
    for name in ("corpus", "eval", "qa"):
        shutil.copytree(EXAMPLES / name, folder / name)

    def write(name, rows):
        (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))

    hindi, english = example_texts()[:24], example_texts()[24:]
    test_lines = (folder / "eval" / "en.txt").read_text().splitlines()
    web = [
        *english[:6],
        english[6] + " Thanks.",
        hindi[0],
        "The river is wide. Lorem ipsum is what the printer put under the picture of it.",
        test_lines[0],
        "Here is what we read today. " + " ".join(test_lines),
        "The ferry leaves at dawn, and the boatman counts his passengers twice before he rows.",
    ]
    write("web.jsonl", [{"text": text, "url": f"/page/{n}"} for n, text in enumerate(web)])
    pages = [
        {"text": f"Home\nNews\nContact us\n{text}", "url": f"https://mill.example/{n}"}
        for n, text in enumerate([*english[:8], "The cafÃ© answers at owner@mill.example all day."])
    ]
    write("crawl.jsonl", [*pages, {"text": english[0], "url": "https://gone.example/"}])
    pairs = [(f"What is note {n}?", text[:60]) for n, text in enumerate(english[:10])]
    chats = [
        {"messages": [{"role": "user", "content": ask}, {"role": "assistant", "content": answer}]}
        for ask, answer in pairs
    ]
    write("chats.jsonl", [*chats, chats[0]])
    write(
        "dialogues.jsonl",
        [
            {"context": [f"Hello, {n}.", ask], "knowledge": english[n], "target": answer}
            for n, (ask, answer) in enumerate(pairs)
        ],
    )
    tokens = [*(bytes([byte]) for byte in range(256)), b" t", b"he", b" the", b"in"]
    lines = (f"{base64.b64encode(token).decode()} {rank}\n" for rank, token in enumerate(tokens))
    (folder / "ranks.tiktoken").write_text("".join(lines))


def serve_inputs(server):
    server.files["lines.txt"] = "\n".join(example_texts()[40:]).encode()
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for number, text in enumerate(example_texts()[:2]):
            archive.writestr(zipfile.ZipInfo(f"{number}.txt"), text)
    server.files["texts.zip"] = packed.getvalue()


def run_jobs(folder, server):
    """Run each job on `folder/store`, and then yield its name. `server` is a Loopback."""
    store = folder / "store"
    serve_inputs(server)
    defaults = {"sources": [HINDI, ENGLISH], "corpus": {"holdout": 0.2}, "evaluate": False}
    for name, sections in recipes(server.url).items():
        run_here({**defaults, **sections, "name": name, "folder": folder}, store)
        yield name
    tokenmill.open_corpus("cleaned@1", store=store)
    yield "open_corpus"
    arguments = "eval/en.txt", "--unit", "line", "--tokenizer", BASE, "--against", "prune@1"
    ran = command("parity", *arguments, "--store", store, "--workers", 1, "--json", cwd=folder)
    assert json.loads(ran.out).get("documents"), ran.err
    yield "parity"
    swept = {**defaults, "evaluate": {}, "tokenizer": {}, "name": "swept", "folder": folder}
    with in_process(swept, store) as (run, recipe), mock.patch.object(bigram, "MAX_BYTES", 20_000):
        run_sweep(run, recipe, [], [400, 500], model=ModelSettings(train_tokens="1M"))
    yield "sweep"
