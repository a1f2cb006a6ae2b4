"""Whisper's word error rate with its interval, in quiet and in noise. It downloads 220 MB.

The speech is synthesised, so that no recordings are needed. Put your own in `recordings`.

pip install ".[torch,text]" transformers piper-tts scipy && python examples/transcribe.py
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig
from scipy.signal import resample_poly
from transformers import WhisperForConditionalGeneration, WhisperProcessor

import xutils as xu
from xutils import metrics as M

MODEL, RATE = "openai/whisper-tiny", 16_000
VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
SENTENCES = [
    "The ferry leaves the harbour shortly after dawn.",
    "She measured the flour twice before baking.",
    "A heron stood motionless among the reeds.",
    "Please return the borrowed ladder by Friday.",
    "The orchestra tuned while the hall filled up.",
    "Nobody had oiled the gate since last winter.",
    "He sketched the bridge on the back of a receipt.",
    "Their lantern flickered at the mouth of the cave.",
    "We planted beans beside the southern wall.",
    "The clerk stamped each parcel and sighed.",
    "Fog delayed the first train to the coast.",
    "An old map hung above the kitchen stove.",
]


def recordings() -> Iterator[tuple[np.ndarray, str]]:
    """Each clip at 16 kHz, with its transcript."""
    repository, name = VOICE
    voice = PiperVoice.load(*[hf_hub_download(repository, name + end) for end in ("", ".json")])
    steady = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)
    for sentence in SENTENCES:
        clip = np.concatenate(
            [part.audio_float_array for part in voice.synthesize(sentence, steady)]
        )
        yield resample_poly(clip, RATE, voice.config.sample_rate), sentence


def main() -> None:
    processor = WhisperProcessor.from_pretrained(MODEL)
    model = WhisperForConditionalGeneration.from_pretrained(MODEL)
    clips, transcripts = zip(*recordings(), strict=True)
    rng = np.random.default_rng(0)

    def batches(noise: float, size: int = 4) -> Iterator[dict[str, Any]]:
        for start in range(0, len(clips), size):
            heard = [x + noise * x.std() * rng.normal(size=len(x)) for x in clips[start:][:size]]
            features = processor(
                heard, sampling_rate=RATE, return_attention_mask=True, return_tensors="pt"
            )
            yield {"features": dict(features), "text": transcripts[start:][:size]}

    def step(model: Any, batch: dict[str, Any]) -> dict[str, Any]:
        ids = model.generate(**batch["features"], language="en", max_length=40)
        # With several speakers, also return "unit": each clip's speaker.
        return {
            "pred": processor.batch_decode(ids, skip_special_tokens=True),
            "target": batch["text"],
        }

    metrics = {"wer": M.Bootstrap(M.WER(normalize=processor.tokenizer.normalize))}
    reports = {
        name: xu.evaluate(model, batches(noise), metrics, step=step)
        for name, noise in {"quiet": 0.0, "noise at 0 dB": 1.0}.items()
    }
    print(xu.table(reports))


if __name__ == "__main__":
    main()
