"""Updates at the sizes that users run, as functions with the shapes of their arguments."""

import jax
import jax.numpy as jnp

from xutils import metrics as M

LOGITS = [((8, 2048, 128_256), jnp.bfloat16), ((8, 2048), jnp.int32)]
FIRST, LAST = [((16, 3, 512, 512), jnp.float32)] * 2, [((16, 512, 512, 3), jnp.float32)] * 2

UPDATES = {
    "top-1": (M.Accuracy(), LOGITS),
    "top-5": (M.Accuracy(5), LOGITS),
    "perplexity": (M.Perplexity(), LOGITS),
    "MSE": (M.MSE(), LAST),
    "PSNR": (M.PSNR(data_range=1.0, channel_axis=-1), LAST),
    "SSIM": (M.SSIM(data_range=1.0), FIRST),
    "SNR": (M.SNR(), [((64, 64_000), jnp.float32)] * 2),
    "confusion": (M.ConfusionMatrix(19), [((8, 512, 1024), jnp.int32)] * 2),
}

# Ways in which a language model's step hands its logits and labels to the metrics.
HAND_OVERS = {
    "as they are": lambda logits, labels: (logits, labels),
    "shifted": lambda logits, labels: (logits[:, :-1], labels[:, 1:]),
    "in float32": lambda logits, labels: (logits.astype(jnp.float32), labels),
}


def specs_of(tree, sharding):
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), tree)


def update_of(name, sharding=None):
    metric, inputs = UPDATES[name]

    def spec(shape, dtype):
        return jax.ShapeDtypeStruct(shape, dtype, sharding=sharding)

    state = {key: spec(array.shape, array.dtype) for key, array in metric.init("jax").items()}
    return jax.jit(metric.update), (state, *[spec(*each) for each in inputs])
