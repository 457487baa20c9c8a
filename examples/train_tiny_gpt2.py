"""Train a tiny GPT-2 on token shards, on the CPU. It needs PyTorch.

tokenmill run examples/hi-en.yaml --out out
python examples/train_tiny_gpt2.py out/shards
"""

import argparse
from collections.abc import Iterator
from itertools import count, islice

import torch
from torch.utils.data import DataLoader
from transformers import GPT2Config, GPT2LMHeadModel

import tokenmill
from tokenmill.tokens.reader import TokenReader


def batches(tokens: TokenReader, length: int, size: int) -> Iterator[torch.Tensor]:
    for epoch in count():
        yield from DataLoader(tokens.windows(length, seed=0, epoch=epoch), batch_size=size)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a tiny GPT-2 on token shards.")
    parser.add_argument("tokens", help="a release such as demo@1, an exported folder or one npz")
    parser.add_argument("--store", help="the store that holds the release")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--length", type=int, default=64, help="tokens in a window")
    parser.add_argument("--batch-size", type=int, default=8)
    args = parser.parse_args()

    try:
        tokens = tokenmill.open_tokens(args.tokens, store=args.store)
    except tokenmill.TokenmillError as error:
        parser.error(str(error))
    if tokens.vocab_size is None or tokens.token_count < args.length:
        parser.error(f"{tokens} needs a known tokenizer, and tokens for at least one window")
    print(tokens)

    torch.manual_seed(0)
    config = GPT2Config(
        vocab_size=tokens.vocab_size,
        bos_token_id=tokens.bos_id,
        eos_token_id=tokens.eod_id,
        n_positions=args.length,
        n_embd=64,
        n_layer=2,
        n_head=2,
    )
    model = GPT2LMHeadModel(config).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

    losses = []
    for step, ids in enumerate(
        islice(batches(tokens, args.length, args.batch_size), args.steps), 1
    ):
        loss = model(input_ids=ids, labels=ids).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
        if step in (1, args.steps) or step % 20 == 0:
            print(f"step {step:>4}  loss {sum(losses) / len(losses):.3f}", flush=True)
            losses.clear()


if __name__ == "__main__":
    main()
