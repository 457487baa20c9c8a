"""The messages, run names and keys that a deployment's run shows."""

import re

import pytest
from prefect.utilities.names import generate_slug

from tokenmill.orchestration.fields import with_fields
from tokenmill.orchestration.names import as_key, is_random_name

PIPELINE = ["recipe", "store", "vocab_size", "kind", "force", "workers", "cluster"]
SWEEP = ["recipe", "kinds", "vocab_sizes", "vary"]


@pytest.mark.parametrize(
    ("fields", "message", "reworded"),
    [
        (PIPELINE, "Lower --workers or shard_mb.", 'Lower "Workers" or shard_mb.'),
        (SWEEP, "--vocab-size: 0 is too few.", '"Vocabulary sizes": 0 is too few.'),
        (PIPELINE, "Set tokenizer.kind (--kind).", 'Set tokenizer.kind ("Kind of tokenizer").'),
        (PIPELINE, "Set unit: line (--unit on the command line).", "Set unit: line."),
        (PIPELINE, "Train with --force tokenizer.", 'Train with tokenizer in "Stages to rebuild".'),
        (SWEEP, "Add --set tokenizer.like=NAME.", "Add tokenizer.like: NAME to the recipe."),
        (SWEEP, "Fix it. --debug shows where.", "Fix it. The run's log shows where."),
        (PIPELINE, "See `tokenmill gc --store s`.", None),
        (PIPELINE, "tokenmill run r.yaml --store s --set tokenizer.vocab_size=8000", None),
        (PIPELINE, "/data/a--store/b.jsonl, line 3: not valid JSON.", None),
    ],
)
def test_a_message_names_the_forms_fields_but_commands_and_paths_stay(fields, message, reworded):
    assert with_fields(message, fields) == (reworded or message)


def test_prefects_own_run_names_are_told_from_a_persons():
    assert [name for _ in range(2000) if not is_random_name(name := generate_slug(2))] == []
    assert not any(map(is_random_name, ["first-try", "hindi-48k", "Small-vocabulary", "test"]))


def test_different_recipes_get_different_keys_that_prefect_accepts():
    keys = [as_key(name) for name in ("hi-en", "hi_en", "Hi-En", "हिंदी", "मराठी")]
    assert keys[0] == "hi-en"
    assert len(set(keys)) == 5
    assert all(re.fullmatch("[a-z0-9-]+", key) for key in keys)
