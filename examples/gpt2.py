"""What the two decoding examples share: GPT-2's weights, and the comparison with eager code."""

import argparse
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from transpile import auto_graph


@dataclass
class Checkpoint:
    weights: dict[str, np.ndarray]
    """By the names that GPT-2's published files give them."""
    blocks: int
    heads: int
    stop: int


def untrained(blocks: int = 4, width: int = 64, words: int = 256, places: int = 128) -> Checkpoint:
    random = np.random.default_rng(0)
    shapes: dict[str, tuple[int, ...]] = {"wte": (words, width), "wpe": (places, width)}
    shapes["ln_f"] = (width,)
    for k in range(blocks):
        shapes |= {f"h.{k}.ln_1": (width,), f"h.{k}.ln_2": (width,)}
        shapes |= {f"h.{k}.attn.c_attn": (width, 3 * width), f"h.{k}.attn.c_proj": (width, width)}
        shapes |= {f"h.{k}.mlp.c_fc": (width, 4 * width), f"h.{k}.mlp.c_proj": (4 * width, width)}
    weights = {}
    for name, shape in shapes.items():
        noise = random.normal(0, 0.2, shape) + ("ln_" in name)
        weights[f"{name}.weight"] = noise.astype(np.float32)
        weights[f"{name}.bias"] = np.zeros(shape[-1], np.float32)
    return Checkpoint(weights, blocks, 4, stop=0)


def _published(name: str) -> tuple[Checkpoint, Any]:
    """Download a model and its tokenizer from Hugging Face."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    stored = load_file(hf_hub_download(name, "model.safetensors"))
    weights = {key.removeprefix("transformer."): value for key, value in stored.items()}
    tokenizer: Any = Tokenizer.from_file(hf_hub_download(name, "tokenizer.json")).compile()
    blocks = sum(key.endswith("ln_1.weight") for key in weights)
    heads = weights["wte.weight"].shape[1] // 64
    return Checkpoint(weights, blocks, heads, tokenizer.encode(".").ids[0]), tokenizer


def main(model_of: Callable[..., Any], generate: Callable[..., Any], tensor: Any) -> int:
    """Decode eagerly and under `auto_graph`. Returns 1 if the two differ."""
    parser = argparse.ArgumentParser(description="Greedy decoding, eagerly and as a graph.")
    parser.add_argument(
        "--model",
        help="such as distilbert/distilgpt2, which needs `huggingface_hub`, `safetensors` and"
        " `tokenizers>=1`. Its text ends at a full stop. The default is small and untrained",
    )
    parser.add_argument("--prompt", default="The first thing that a compiler does is")
    parser.add_argument("--tokens", type=int, default=32, help="the most to generate")
    options = parser.parse_args()
    checkpoint, tokenizer = _published(options.model) if options.model else (untrained(), None)
    prompt = tokenizer.encode(options.prompt).ids if tokenizer else [*options.prompt.encode()]
    args = model_of(checkpoint), tensor(np.array([prompt], np.int32)), options.tokens
    fast, texts = auto_graph(generate, strict=True), []
    for name, function in ("eager", generate), ("first call", fast), ("second call", fast):
        start = time.perf_counter()
        ids = function(*args, checkpoint.stop).numpy()[0].tolist()
        texts.append(tokenizer.decode(ids) if tokenizer else ids[len(prompt) :])
        print(f"{name}, {time.perf_counter() - start:.2f} s: {texts[-1]}")
    print(*fast.explain(*args, checkpoint.stop).sites, fast.cache_info(), sep="\n")
    return int(any(text != texts[0] for text in texts))
