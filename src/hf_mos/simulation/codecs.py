"""Round trips through the real codecs that PyAV bundles."""

import io
from typing import Any, NamedTuple

import av
import numpy as np
import soxr

from hf_mos.audio import SAMPLING_RATE, load


class Codec(NamedTuple):
    encoder: str
    container: str
    rate: int
    kbps: tuple[float, ...]  # from mild to harsh


CODECS = {
    "opus": Codec("libopus", "ogg", 16_000, (24, 16, 12, 10, 8, 7, 6, 5)),
    "mp3": Codec("libmp3lame", "mp3", 16_000, (48, 32, 24, 16, 8)),
    "aac": Codec("aac", "ipod", 16_000, (32, 24, 16, 12, 8)),
    "g722": Codec("g722", "wav", 16_000, (64,)),
    "g711": Codec("pcm_mulaw", "wav", 8_000, (64,)),
    "g726": Codec("g726", "wav", 8_000, (40, 32, 24, 16)),
    "g723": Codec("g723_1", "wav", 8_000, (6.3,)),
}


def transcode(speech: np.ndarray, name: str, kbps: float) -> np.ndarray:
    codec, file = CODECS[name], io.BytesIO()
    gain = 0.7 / (np.abs(speech).max() + 1e-9)
    samples = soxr.resample((gain * speech).astype(np.float32), SAMPLING_RATE, codec.rate)
    with av.open(file, "w", format=codec.container) as container:
        track: Any = container.add_stream(codec.encoder, rate=codec.rate, layout="mono", bit_rate=round(1000 * kbps))
        frame = av.AudioFrame.from_ndarray(np.pad(samples, (0, 1024))[None], format="flt", layout="mono")
        frame.sample_rate = codec.rate
        container.mux([*track.encode(frame), *track.encode(None)])
    return load(file.getvalue())[: len(speech)] / gain
