"""How well a tokenizer encodes a text: the metrics, and the report on them."""
