"""Synthetic speech over a wide range of quality: Piper, Flite, Festival, eSpeak NG, WORLD and speech codecs."""

import json
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from huggingface_hub import hf_hub_download
from processors import RAW, ffmpeg, session
from scipy import signal
from scipy.ndimage import gaussian_filter

from hf_mos.audio import SAMPLING_RATE, load

PIPER = {  # all three were trained on public-domain recordings
    "ljspeech": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "john": "en/en_US/john/medium/en_US-john-medium.onnx",
    "cori": "en/en_GB/cori/high/en_GB-cori-high.onnx",
}
FESTIVAL = {  # HMM, diphone and unit-selection voices, with how often each speaks
    "cmu_us_slt_arctic_hts": 0.35,
    "upc_ca_ona_hts": 0.35,
    "kal_diphone": 0.1,
    "ked_diphone": 0.1,
    "msu_ru_nsh_clunits": 0.1,
}
RUSSIAN = Path("/usr/share/festival/voices/russian/msu_ru_nsh_clunits")  # with the recordings that it was made of
SENTENCES = sorted(set(re.findall(r"[A-Z][a-z ,]{45,80}\.", " ".join(" ".join(topics.values()).split()))))


@cache
def _piper_voice(name: str, language: str | None):
    from piper import PiperConfig, PiperVoice

    model, config = (hf_hub_download("rhasspy/piper-voices", PIPER[name] + end) for end in ("", ".json"))
    settings = json.loads(Path(config).read_bytes()) | ({"espeak": {"voice": language}} if language else {})
    return PiperVoice(session(model), PiperConfig.from_dict(settings))


def piper(text: str, voice: str, language: str | None = None, **settings: float) -> np.ndarray:
    from piper import SynthesisConfig

    chunks = list(_piper_voice(voice, language).synthesize(text, SynthesisConfig(**settings)))
    return load((np.concatenate([chunk.audio_float_array for chunk in chunks]), chunks[0].sample_rate))


def speak(rng: np.random.Generator) -> tuple[np.ndarray, str]:
    """A random sentence in a random voice, and the voice's name."""
    text, choice = str(rng.choice(SENTENCES)), rng.random()
    if choice < 0.6:
        voice = str(rng.choice(list(PIPER), p=[0.45, 0.45, 0.1]))
        noise = rng.uniform(0.3, 0.8) if rng.random() < 0.6 else rng.uniform(0, 2)  # high values garble the voice
        return piper(text, voice, noise_scale=noise, length_scale=rng.uniform(0.8, 1.2)), f"piper-{voice}"
    if choice < 0.88:
        voice = str(rng.choice(["kal16", "awb", "rms", "slt"]))
        command = ["flite", "-voice", voice, "-t", text, "-o", "/dev/stdout"]
    else:
        voice = f"{rng.choice(['en', 'de', 'fr', 'es', 'fi', 'cs'])}+{rng.choice(['m1', 'm3', 'f2', 'f4'])}"
        command = ["espeak-ng", "-v", voice, "--stdout", text]
    return load(subprocess.run(command, check=True, capture_output=True).stdout), f"{command[0]}-{voice}"


def festival(rng: np.random.Generator) -> tuple[np.ndarray, str]:
    voice, text = str(rng.choice(list(FESTIVAL), p=list(FESTIVAL.values()))), str(rng.choice(SENTENCES))
    if voice == RUSSIAN.name:
        text = " ".join(
            rng.choice(re.findall(r"(?<= )[^\W\da-z_]+(?= )", (RUSSIAN / "etc/txt.done.data").read_text()), 9)
        )
    command = ["text2wave", "-eval", f"(voice_{voice})"]
    with tempfile.NamedTemporaryFile() as file:  # it cannot write a whole header into a pipe
        subprocess.run([*command, "-o", file.name], input=text.encode(), check=True, capture_output=True)
        return load(Path(file.name).read_bytes()), f"festival-{voice}"


def telephone(speech: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Through one of the speech codecs that PyAV lacks, with the system's FFmpeg."""
    encoder, container = [
        ("-ar 8000 -c:a libgsm", "gsm"),
        (f"-ar {rng.choice([8000, 16000])} -c:a libspeex -cbr_quality {rng.integers(1, 8)}", "ogg"),
        (f"-ar 8000 -c:a libcodec2 -mode {rng.choice(['3200', '2400', '1300'])}", "codec2"),
    ][rng.choice(3, p=[0.35, 0.5, 0.15])]
    return ffmpeg(speech, f"{RAW} -i - {encoder} -f {container} -", f"-f {container} -i - {RAW} -")


def world(speech: np.ndarray, rng: np.random.Generator, breath: float = 1) -> np.ndarray:
    """Resynthesize with the smoothed envelope and the flat or shaky pitch of statistical TTS.

    With little `breath`, voiced sounds are bare pulse trains, which buzz.
    """
    import pyworld

    pitch, envelope, aperiodicity = pyworld.wav2world(speech.astype(np.float64), SAMPLING_RATE, frame_period=10)
    severity, voiced = rng.random(), pitch > 0
    envelope = np.exp(gaussian_filter(np.log(envelope), (2.5 * severity * rng.random(), 10 * severity * rng.random())))
    if voiced.any():
        pitch[voiced] += rng.random() * severity * (pitch[voiced].mean() - pitch[voiced])
        pitch *= np.exp(rng.normal(0, 0.06 * severity * rng.random() ** 2, len(pitch)))
    aperiodicity[voiced] *= breath
    return pyworld.synthesize(pitch, envelope, aperiodicity, SAMPLING_RATE, 10)[: len(speech)].astype(np.float32)


def warp(speech: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The faults of a weak neural vocoder: a rough or hoarse voice, a metallic ring, or harmonics that wobble."""
    severity, fault = rng.random(), rng.integers(4)
    if fault == 0:  # jitter in time
        offsets = gaussian_filter(rng.standard_normal(len(speech)), rng.uniform(40, 400))
        offsets *= (0.005 + 0.08 * severity) / np.diff(offsets).std()
        dense = signal.resample_poly(speech, 4, 1)
        return np.interp(4 * (np.arange(len(speech)) + offsets), np.arange(len(dense)), dense).astype(np.float32)
    size = int(rng.choice([256, 512, 1024]))
    spectrum = signal.stft(speech, nperseg=size, noverlap=3 * size // 4)[2]
    height = np.linspace(0, 1, len(spectrum))[:, None] ** rng.uniform(0.1, 0.8)  # high bands go wrong first
    if fault == 1:
        spectrum = spectrum * np.exp(3j * severity * height * rng.standard_normal(spectrum.shape))
    elif fault == 2:
        smoothed = gaussian_filter(abs(spectrum), (4 * severity, severity))
        spectrum = (abs(spectrum) + height * (smoothed - abs(spectrum))) * np.exp(1j * np.angle(spectrum))
        spectrum = spectrum + severity * height * np.roll(spectrum, 1, axis=1)
    else:
        error = gaussian_filter(rng.standard_normal(spectrum.shape), (rng.uniform(0.5, 6), rng.uniform(0.5, 4)))
        spectrum = spectrum * 10 ** ((1 + 8 * severity) * error / error.std() / 20)
    return signal.istft(spectrum, nperseg=size, noverlap=3 * size // 4)[1][: len(speech)].astype(np.float32)
