"""Seconds that a prompt takes in a full-size UMT5-XXL with random weights. It needs 12 GB."""

import time

import torch
import transformers

from worldserve.families.wan.encoders import TextEncoder

XXL = {"d_model": 4096, "d_kv": 64, "d_ff": 10_240, "num_layers": 24, "num_heads": 64}


@torch.no_grad()
def main():
    with torch.device("meta"):
        model = transformers.UMT5EncoderModel(transformers.UMT5Config(vocab_size=384, **XXL))
    model = model.to(torch.bfloat16).to_empty(device="cpu").eval()
    values = torch.randn(4096 * 10_240).bfloat16() / 64
    for parameter in model.parameters():
        parameter.view(-1).copy_(values[: parameter.numel()])
    encoder = TextEncoder(transformers.ByT5Tokenizer(), model, 512)
    for letter, tokens in zip("abcd", (30, 30, 150, 512), strict=True):
        began = time.perf_counter()
        encoder.encode(letter * (tokens - 1))
        print(f"{tokens} tokens: {time.perf_counter() - began:.2f} s")


if __name__ == "__main__":
    main()
