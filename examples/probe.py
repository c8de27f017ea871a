"""Which layer of a language model knows what kind of token comes next?

The model is Hugging Face's distilgpt2 (Apache-2.0), which is downloaded on the first run; name
another model or a folder as the argument. The text is scikit-learn's descriptions of its data sets.
"""

import importlib.resources
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

import jaxlinear as jl
from jaxlinear import plot

KINDS = ["common word", "other word", "rest of a word", "number", "punctuation"]
ALPHA, CONTEXT, HELD_OUT = 1.0, 128, 5  # one passage in five is held out


def text() -> str:
    pages = importlib.resources.files("sklearn.datasets.descr").iterdir()
    texts = sorted(page.read_text("utf-8") for page in pages if page.name.endswith(".rst"))
    return " ".join(word for word in " ".join(texts).split() if any(map(str.isalnum, word)))


def hidden_states(text: str, name: str) -> tuple[list[str], np.ndarray]:
    """The tokens of whole passages, and their states as (layers, tokens, features)."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
    ids = tokenizer(text, return_tensors="pt", verbose=False).input_ids[0]
    passages = ids[: len(ids) // CONTEXT * CONTEXT].reshape(-1, CONTEXT)
    with torch.no_grad():
        outputs = (model(part, output_hidden_states=True) for part in passages.split(8))
        states = torch.cat([torch.stack(output.hidden_states) for output in outputs], 1)
    return tokenizer.batch_decode(passages.reshape(-1, 1)), states.flatten(1, 2).float().numpy()


def kind_of(token: str) -> int:
    word = token.strip().lower()
    if not word.isalpha():
        return 3 if word.isdigit() else 4
    return 2 if not token.startswith(" ") else 0 if word in ENGLISH_STOP_WORDS else 1


def one_liner(X: Any, Y: Any, xp: Any = jnp) -> Any:
    X, Y = X - X.mean(0), Y - Y.mean(0)
    return xp.linalg.solve(X.T @ X + ALPHA * xp.eye(X.shape[1]), X.T @ Y)


def timed(probe: Callable[..., Any], states: Any, Y: Any) -> tuple[Any, float]:
    """A probe for every layer, and the seconds that takes once it is compiled."""
    compiled = jax.jit(jax.vmap(probe, (0, None))).lower(states, Y).compile()
    start = time.perf_counter()
    return jax.block_until_ready(compiled(states, Y)), time.perf_counter() - start


def main(tokens: list[str], states: np.ndarray) -> None:
    kinds, states = np.array([kind_of(token) for token in tokens[1:]]), states[:, :-1]
    held = np.arange(len(kinds)) // CONTEXT % HELD_OUT == 0
    X, new = jnp.asarray(states[:, ~held]), jnp.asarray(states[:, held])
    labels, Y = kinds[~held], jax.nn.one_hot(kinds[~held], len(KINDS))
    print("{} layers, {} tokens, {} features".format(*X.shape))

    fits, seconds = timed(lambda X, Y: jl.ridge(X, Y, ALPHA), X, Y)
    with jax.default_matmul_precision("highest"):
        unsafe, unsafe_seconds = timed(one_liner, X, Y)
    right = np.array([one_liner(np.asarray(layer, float), np.asarray(Y, float), np) for layer in X])
    runs = {"jaxlinear": (fits.check().coef, seconds), "one-liner": (unsafe, unsafe_seconds)}
    for name, (coef, taken) in runs.items():
        wrong = np.asarray(coef) - right
        errors = np.linalg.norm(wrong, axis=(1, 2)) / np.linalg.norm(right, axis=(1, 2))
        print(f"{name}: {taken:.2f} s, and the worst layer's slopes are off by {errors.max():.0e}")

    discriminants = jax.vmap(lambda X: jl.lda(X, labels, len(KINDS), shrinkage=0.01))(X).check()
    guesses = {
        "ridge": jax.vmap(jl.LinearFit.predict)(fits, new).argmax(-1),
        "LDA": jax.vmap(jl.LDAFit.predict)(discriminants, new),
    }
    figure, axes = plt.subplots(1, 3, figsize=(14, 4), layout="constrained")
    for name, guess in guesses.items():
        accuracy = np.mean(np.asarray(guess) == kinds[held], 1)
        print(f"{name} accuracy by layer:", accuracy.round(2))
        axes[0].plot(accuracy, "o-", label=name)
    commonest = np.mean(kinds[held] == np.bincount(labels).argmax())
    axes[0].axhline(commonest, color="0.5", linestyle=":", label="the commonest kind")
    axes[0].set(xlabel="layer", ylabel="accuracy on held-out text", title="The next token's kind")
    axes[0].legend()
    names = np.array(KINDS)[kinds[held]]
    plot.projection(jl.pca(X[-1], 2), new[-1], names, ax=axes[1]).set_title("PCA, last layer")
    plot.projection(discriminants[-1], new[-1], names, ax=axes[2]).set_title("LDA, last layer")
    figure.savefig("probe.png", dpi=110)
    print("Saved probe.png")


if __name__ == "__main__":
    main(*hidden_states(text(), sys.argv[1] if sys.argv[1:] else "distilbert/distilgpt2"))
