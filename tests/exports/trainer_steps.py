"""Runs a recipe of docs/trainers.md for two steps in each folder, in the trainer's own environment.

Usage: trainer_steps.py RECIPE FOLDER... It writes each batch, with its loss, to FOLDER/steps.json.
"""

import json
import os
import sys
from functools import partial
from pathlib import Path

import torch
import yaml
from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM, Trainer

SMALL = {"max_steps": 2, "per_device_train_batch_size": 2, "use_cpu": True, "bf16": False}


def save_model():
    """Its weights are large, so that the loss moves if a document sees another."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    size = len(AutoTokenizer.from_pretrained("model"))
    config = LlamaConfig(vocab_size=size, num_hidden_layers=1, initializer_range=0.5, **sizes)
    LlamaForCausalLM(config).save_pretrained("model")


def loss_one_by_one(model, batch):
    total = count = 0
    for row, (ids, labels) in enumerate(zip(batch["input_ids"], batch["labels"], strict=True)):
        positions = (
            batch["position_ids"][row] if "position_ids" in batch else torch.arange(len(ids))
        )
        starts = (positions == 0).nonzero().flatten()[1:]
        for own, wanted in zip(ids.tensor_split(starts), labels.tensor_split(starts), strict=True):
            logits = model.lm_head(model.model(own[None]).last_hidden_state)[0, :-1]
            total += torch.nn.functional.cross_entropy(logits, wanted[1:], reduction="sum").item()
            count += int((wanted[1:] != -100).sum())
    return total / count


def recorded(trainer, model, batch, *more):
    names = {"input_ids", "labels", "position_ids"} & batch.keys()
    steps.append({name: batch[name].tolist() for name in names})
    with torch.no_grad():
        steps[-1]["one_by_one"] = loss_one_by_one(model, batch)
    steps[-1]["loss"] = (loss := training_step(trainer, model, batch, *more)).item()
    return loss


training_step, Trainer.training_step = Trainer.training_step, recorded
recipe = Path(sys.argv[1])
for folder in sys.argv[2:]:
    os.chdir(folder)
    save_model()
    steps = []
    if recipe.suffix == ".py":
        import trl

        trl.SFTConfig = partial(trl.SFTConfig, **SMALL)
        exec(recipe.read_text(), {})
    else:
        from llamafactory.train.tuner import run_exp

        run_exp({**yaml.safe_load(recipe.read_text()), **SMALL})
    Path("steps.json").write_text(json.dumps(steps))
