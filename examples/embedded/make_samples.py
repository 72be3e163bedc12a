"""Write examples/audio: Piper's LJSpeech voice, clean and degraded."""

from pathlib import Path

import numpy as np
import soundfile
from voices import piper

from hf_mos.audio import SAMPLING_RATE
from hf_mos.simulation import Simulator, signal
from hf_mos.simulation.codecs import transcode

TEXT = "The ferry leaves the harbour at seven, so please bring a warm coat and your ticket."

if __name__ == "__main__":
    clean, rng = piper(TEXT, "ljspeech"), np.random.default_rng(0)
    samples = {
        "clean.wav": clean,
        "noisy.flac": signal.add_noise(clean, signal.equalize(rng.normal(size=len(clean)), np.array([0, -20])), 5),
        "packet_loss.ogg": Simulator().apply(clean, "packet_loss", 0.8, rng),
        "telephone.mp3": transcode(signal.band_limit(clean, 300, 3400), "g723", 6.3),
    }
    for name, sound in samples.items():
        soundfile.write(Path(__file__).parent.parent / "audio" / name, 0.7 * sound / abs(sound).max(), SAMPLING_RATE)
