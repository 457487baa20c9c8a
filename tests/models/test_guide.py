"""docs/new-language.md, run as it is written on a real model and real text."""

import math
import shlex

from model_support import tensors_of
from support import code_blocks, command, python_blocks


def test_the_guide_leads_from_a_hub_model_to_a_step_of_training(
    torch, hub, data, tmp_path, monkeypatch
):
    (tmp_path / "text").symlink_to(data / "stories" / "hi")
    (tmp_path / "hindi.yaml").write_text(*code_blocks("new-language.md", "yaml"))
    for line in "".join(code_blocks("new-language.md", "sh")).splitlines():
        ran = command(*shlex.split(line)[1:], cwd=tmp_path)
        assert ran.status == 0, ran.err
    assert "53,152: 49,152 kept, 4,000 new, 0 removed" in ran.out

    stock = hub("HuggingFaceTB/SmolLM2-135M", "model.safetensors").parent
    name = "model.embed_tokens.weight"
    before, after = (tensors_of(folder)[name] for folder in (stock, tmp_path / "smollm2-hindi"))
    assert torch.equal(after[:49_152], before)

    monkeypatch.chdir(tmp_path)
    exec(*python_blocks("new-language.md"), names := {})
    assert names["batch"].max() >= 49_152
    assert math.isfinite(names["loss"].item())
    assert not torch.equal(names["model"].get_input_embeddings().weight, after.float())
