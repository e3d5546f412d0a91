"""distilgpt2's forward pass in NumPy, which spares the benchmarks a dependency on PyTorch."""

import numpy as np
from scipy.special import softmax

MODEL, LAYERS, HEADS, TOKENS = "distilbert/distilgpt2", 6, 12, 16
_PADDING = -1  # it comes last, so no real token attends to it


def mean_states(texts: list[str]) -> np.ndarray:
    """(layers, texts, 768): the residual stream after each layer, averaged over up to 16 tokens."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json")).compile()
    saved = load_file(hf_hub_download(MODEL, "model.safetensors"))
    weights = {name.removeprefix("transformer."): array for name, array in saved.items()}
    ids = np.full((len(texts), TOKENS), _PADDING)
    for row, text in zip(ids, texts, strict=True):
        tokens = tokenizer.encode(text).ids[:TOKENS]
        row[: len(tokens)] = tokens
    batches = np.array_split(ids, 1 + len(ids) // 64)
    return np.concatenate([_forward(weights, batch) for batch in batches], axis=1)


def _forward(weights: dict[str, np.ndarray], ids: np.ndarray) -> np.ndarray:
    def linear(name, x):
        return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def norm(name, x):
        x = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5)
        return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]

    def attend(x):
        q, k, v = x.reshape(*ids.shape, 3, HEADS, -1).transpose(2, 0, 3, 1, 4)
        scores = np.where(np.tri(TOKENS, dtype=bool), q @ k.mT / q.shape[-1] ** 0.5, -np.inf)
        return (softmax(scores, axis=-1) @ v).swapaxes(1, 2).reshape(ids.size, -1)

    def gelu(x):
        return x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)))

    x = (weights["wte.weight"][ids] + weights["wpe.weight"][:TOKENS]).reshape(ids.size, -1)
    means, real = [], (ids != _PADDING)[..., None]
    for h in (f"h.{layer}" for layer in range(LAYERS)):
        x += linear(f"{h}.attn.c_proj", attend(linear(f"{h}.attn.c_attn", norm(f"{h}.ln_1", x))))
        x += linear(f"{h}.mlp.c_proj", gelu(linear(f"{h}.mlp.c_fc", norm(f"{h}.ln_2", x))))
        means.append(x.reshape(*ids.shape, -1).mean(axis=1, where=real))
    return np.stack(means)
