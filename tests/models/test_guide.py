"""docs/new-language.md, run as it is written on a real model and real text."""

import math
import shlex

from tokenizers import Tokenizer

from llama_cpp_support import (  # noqa: F401
    completion,
    llama_programs,
    llama_source,
    share_of_same_ids,
)
from model_support import tensors_of
from support import code_blocks, command, python_blocks

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_the_guide_leads_from_a_folder_of_text_to_an_answer_in_llama_cpp(
    torch,
    hub,
    data,
    llama_source,  # noqa: F811
    tmp_path,
    monkeypatch,
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text").symlink_to(data / "stories" / "hi")
    (tmp_path / "llama.cpp").symlink_to(llama_source)
    (tmp_path / "hindi.yaml").write_text(*code_blocks("new-language.md", "yaml"))
    *before_training, convert, complete = "".join(code_blocks("new-language.md", "sh")).splitlines()
    for line in before_training:
        ran = command(*shlex.split(line)[1:])
        assert ran.status == 0, ran.err
    assert "53,152: 49,152 kept, 4,000 new, 0 removed" in ran.out

    stock = hub(MODEL, "model.safetensors").parent
    name = "model.embed_tokens.weight"
    before, after = (tensors_of(folder)[name] for folder in (stock, tmp_path / "smollm2-hindi"))
    assert torch.equal(after[:49_152], before)

    exec(*python_blocks("new-language.md"), names := {})
    assert names["batch"].max() >= 49_152
    assert math.isfinite(names["loss"].item())
    assert not torch.equal(names["model"].get_input_embeddings().weight, after.float())

    ran = command(*shlex.split(convert)[1:])
    assert ran.status == 0, ran.err
    tokenizer = Tokenizer.from_file("trained/tokenizer.json")
    for language in ("hin_Deva", "tam_Taml", "eng_Latn"):
        lines = (data / "flores200" / f"{language}.txt").read_text().split("\n")[:-1]
        assert share_of_same_ids("hindi.gguf", lines, tokenizer) == 1

    # With a thread for each core, llama.cpp waits long for the cores that other tests hold.
    words = [*shlex.split(complete), "--threads", "1"]
    assert "Paris" in completion(words)
