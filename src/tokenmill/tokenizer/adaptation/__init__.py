"""`extend` and `prune`: a model's own tokenizer, with more or fewer tokens. Start at stage.py."""
