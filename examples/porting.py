"""Find a mistake in a Flax port of the sentence encoder all-MiniLM-L6-v2. It downloads 90 MB.

python examples/porting.py
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import transformers
from flax import nnx

from xutils.serialization import compare_layers, load_weights

NAME = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = ["A port can load with no error and still be wrong.", "So run both models."]
RENAME = {
    "embeddings.*_embeddings": "*",
    "embeddings.LayerNorm": "norm",
    "encoder.layer.*.attention.self": "blocks.*",
    "encoder.layer.*.attention.output.dense": "blocks.*.out",
    "encoder.layer.*.attention.output.LayerNorm": "blocks.*.norm1",
    "encoder.layer.*.intermediate.dense": "blocks.*.fc1",
    "encoder.layer.*.output.dense": "blocks.*.fc2",
    "encoder.layer.*.output.LayerNorm": "blocks.*.norm2",
    "pooler": None,
}
WIDTH, HEADS, DEPTH, EPSILON = 384, 12, 6, 1e-12
Activation = Callable[[jax.Array], jax.Array]


class Block(nnx.Module):
    def __init__(self, activation: Activation, rngs: nnx.Rngs) -> None:
        linear = partial(nnx.Linear, rngs=rngs)
        self.query, self.key, self.value, self.out = (linear(WIDTH, WIDTH) for _ in range(4))
        self.fc1, self.fc2 = linear(WIDTH, 4 * WIDTH), linear(4 * WIDTH, WIDTH)
        self.norm1, self.norm2 = (nnx.LayerNorm(WIDTH, epsilon=EPSILON, rngs=rngs) for _ in "12")
        self.activation = activation

    def __call__(self, x: jax.Array, mask: jax.Array) -> jax.Array:
        layers = self.query, self.key, self.value
        query, key, value = (layer(x).reshape(*x.shape[:2], HEADS, -1) for layer in layers)
        mixed = nnx.dot_product_attention(query, key, value, mask=mask[:, None, None] > 0)
        x = self.norm1(x + self.out(mixed.reshape(x.shape)))
        return self.norm2(x + self.fc2(self.activation(self.fc1(x))))


class MiniLM(nnx.Module):
    def __init__(self, activation: Activation, rngs: nnx.Rngs) -> None:
        self.word = nnx.Embed(30522, WIDTH, rngs=rngs)
        self.position = nnx.Embed(512, WIDTH, rngs=rngs)
        self.token_type = nnx.Embed(2, WIDTH, rngs=rngs)
        self.norm = nnx.LayerNorm(WIDTH, epsilon=EPSILON, rngs=rngs)
        self.blocks = nnx.List([Block(activation, rngs) for _ in range(DEPTH)])

    def __call__(self, ids: jax.Array, mask: jax.Array) -> jax.Array:
        x = self.word(ids) + self.token_type(jnp.zeros_like(ids))
        x = self.norm(x + self.position(jnp.arange(ids.shape[1])))
        for block in self.blocks:
            x = block(x, mask)
        return x


def ported(reference: Any, activation: Activation) -> MiniLM:
    model = nnx.eval_shape(lambda: MiniLM(activation, nnx.Rngs(0)))
    load_weights(model, reference, RENAME)
    return model


def batch() -> tuple[Any, Any]:
    tokens = transformers.AutoTokenizer.from_pretrained(NAME)(
        SENTENCES, padding=True, return_tensors="np"
    )
    return tokens["input_ids"], tokens["attention_mask"]


if __name__ == "__main__":
    reference = transformers.AutoModel.from_pretrained(NAME)

    # The mistake: Flax's GELU is the tanh approximation unless it is told otherwise.
    compare_layers(ported(reference, nnx.gelu), reference, *batch(), rename=RENAME)

    mended = ported(reference, partial(nnx.gelu, approximate=False))
    result = compare_layers(mended, reference, *batch(), rename=RENAME, verbose=False)
    print(f"With the exact GELU, the first layer that differs is {result.first}")
