"""Small models and sounds for the tests."""

import numpy as np
import torch

from hf_mos.models import ConformalMOS, ConformalMOSConfig

TINY_WHISPER = {
    "model_type": "whisper",
    "d_model": 32,
    "encoder_layers": 2,
    "encoder_attention_heads": 2,
    "encoder_ffn_dim": 64,
}


def tiny_model(seed=0, **settings):
    """A random ConformalMOS whose scores vary with the audio."""
    torch.manual_seed(seed)
    model = ConformalMOS(ConformalMOSConfig(**{"encoder_config": dict(TINY_WHISPER), "head_size": 16, **settings}))
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            torch.nn.init.normal_(module.weight, std=1.5 / module.in_features**0.5)
    return model.eval()


def babble(seconds=1.0, seed=0, noise=0.0):
    """A speech-like sound at 16 kHz: a gliding buzz in syllables, with `noise` as much white noise."""
    rng = np.random.default_rng(seed)
    time = np.arange(round(16_000 * seconds)) / 16_000
    phase = 2 * np.pi * np.cumsum(rng.uniform(100, 220) * (1 + 0.2 * np.sin(rng.uniform(3, 9) * time))) / 16_000
    voice = sum(np.sin(k * phase) * rng.random() / k for k in range(1, 20)) * np.sin(rng.uniform(8, 14) * time) ** 4
    return (0.05 * (voice / voice.std() + (noise + 1e-3) * rng.standard_normal(len(time)))).astype(np.float32)
