import itertools

import pytest

import tokenmill
from model_support import byte_bpe, save_model, save_tokenizer
from support import absent


@pytest.fixture(scope="session", autouse=True)
def torch():
    try:
        import torch
    except ImportError:
        absent("torch is not installed")
    return torch


@pytest.fixture
def llama(tmp_path):
    """The folder of a tiny model whose tokenizer is `byte_bpe()`."""
    return save_model(tmp_path / "model", byte_bpe())


@pytest.fixture
def adapt(tmp_path):
    """`adapt(model, spec)` saves the tokenizer, and adapts the model to it in a new folder."""
    numbers = itertools.count()

    def run(model, spec, **config):
        number = next(numbers)
        tokenizer = save_tokenizer(spec, tmp_path / f"tokenizer-{number}", **config)
        return tokenmill.adapt_model(model, tokenizer, tmp_path / f"out-{number}")

    return run
