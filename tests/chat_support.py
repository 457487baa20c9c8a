"""Chat templates in the styles of well-known ones, and transformers' answers for them."""

import json
import random
from itertools import groupby

from transformers import AutoTokenizer


def template(question, header, answer, after="", start="", end="", prompt=True):
    """A template with `{% generation %}` marks. The arguments are Jinja expressions of `text`."""
    return (
        f"{start}{{% for m in messages %}}{{% set text = m.content %}}"
        f"{{% if m.role == 'assistant' %}}{{{{ {header} }}}}"
        f"{{% generation %}}{{{{ {answer} }}}}{{% endgeneration %}}{{{{ {after or repr('')} }}}}"
        f"{{% else %}}{{{{ {question} }}}}{{% endif %}}{{% endfor %}}{end}"
        + f"{{% if add_generation_prompt %}}{{{{ {header} }}}}{{% endif %}}"
        * prompt
    )


def unmarked(source):
    return source.replace("{% generation %}", "").replace("{% endgeneration %}", "")


_CHATML = (
    "'<|im_start|>' + m.role + '\n' + text + '<|im_end|>\n'",
    "'<|im_start|>assistant\n'",
    "text + '<|im_end|>'",
    "'\n'",
)
_LAST_QUESTION = "('Be brief. ' if loop.revindex <= 2 else '')"
TEMPLATES = {
    "chatml": template(*_CHATML),
    "no generation prompt": template(*_CHATML, prompt=False),
    "trimming": template(
        "'<|im_start|>' + m.role + '\n\n' + text | trim + '<|im_end|>'",
        "'<|im_start|>assistant\n\n'",
        "text | trim + '<|im_end|>'",
        start="{{ bos_token }}",
    ),
    "plain words": template("'User: ' + text + '\n\n'", "'Bot:'", "' ' + text + eos_token"),
    "no space before the answer": template("'Q:' + text", "'the'", "text + eos_token"),
    "inst": template(
        "bos_token + '[INST] ' + text + ' [/INST]'", "''", "' ' + text | trim + ' ' + eos_token"
    ),
    "moves the system message": template(
        f"'[INST]' + {_LAST_QUESTION} + text + '[/INST]'", "''", "text + eos_token"
    ),
    "numbers its turns": template(
        "'<|im_start|>' ~ loop.index ~ '\n' + text + '<|im_end|>'",
        "'<|im_start|>' ~ (loop.index if loop is defined else messages | length + 1) ~ '\n'",
        "text + '<|im_end|>'",
    ),
    "counts characters": template(
        "'<|im_start|>' ~ text | length ~ '\n' + text + '<|im_end|>\n'", *_CHATML[1:]
    ),
    "always prompts": template(*_CHATML, end="{{ '<|im_start|>assistant\n' }}", prompt=False),
}

_WORDS = ["the", "mill", "river", "नदी", "12", "Bot:", "[/INST]", "assistant", "know", "ledge", "."]


def say(*texts, system=None):
    """Messages in which the user and the assistant take turns."""
    turns = [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]
    return [{"role": "system", "content": system}] * bool(system) + turns


def hard_conversations(count):
    """Answers that repeat their questions, imitate headers, and have white space at their ends."""
    rng = random.Random(0)

    def text():
        words = " ".join(rng.choices(_WORDS, k=rng.randint(1, 5)))
        return rng.choice(["", "", " ", "\n", "\n\n "]) + words + rng.choice(["", "", " ", "\n"])

    def pair():
        return [question := text(), question if rng.random() < 0.3 else text()]

    return [
        say(*(t for _ in range(rng.randint(1, 3)) for t in pair()), system=rng.choice([None, "Hi"]))
        for _ in range(count)
    ]


def by_transformers(folder, conversations, source=None, tools=None):
    """The ids and labels of each conversation, from `apply_chat_template` and its mask."""
    tokenizer, rows = AutoTokenizer.from_pretrained(folder), []
    for messages, own_tools in zip(
        conversations, tools or [None] * len(conversations), strict=True
    ):
        out = tokenizer.apply_chat_template(
            messages, tools=own_tools, chat_template=source, return_assistant_tokens_mask=True
        )
        ids, mask = out["input_ids"], out["assistant_masks"]
        rows.append((ids, [n if kept else -100 for n, kept in zip(ids, mask, strict=True)]))
    return rows


def rows_of(examples):
    return [(example["input_ids"].tolist(), example["labels"].tolist()) for example in examples]


def trained_texts(built):
    """For each example, the text of each run of tokens that loss is taken on."""
    decode = AutoTokenizer.from_pretrained(built.result.path).decode
    return [
        [decode(list(run)) for ignored, run in groupby(labels, (-100).__eq__) if not ignored]
        for labels in built.column("labels")
    ]


def write_records(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path
