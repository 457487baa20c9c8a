"""Whether implementations of one tokenizer, or two tokenizers, give the same ids and text."""
