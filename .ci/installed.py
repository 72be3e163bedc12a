"""Outside the checkout, the installed package must score audio, load its metrics, and train a model with a card."""

import subprocess
import sys
from pathlib import Path

import evaluate
import numpy as np
import soundfile

import hf_mos
from hf_mos.audio import load
from hf_mos.metrics import metric_path

examples = Path(sys.argv[1])
assert not Path(hf_mos.__file__).is_relative_to(examples.parent / "src")
subprocess.run(["hf-mos", "score", examples / "audio"], check=True)
assert evaluate.load(metric_path("mos")).compute(predictions=[1, 2, 4], references=[1, 2, 3])["srcc"] == 1

speech, rng, lines = load(examples / "audio" / "clean.wav")[:32_000], np.random.default_rng(0), ["audio,mos"]
for number, mos in enumerate(np.linspace(1.5, 4.5, 60)):
    soundfile.write(f"{number}.wav", speech + rng.normal(0, 10**-mos, len(speech)), 16_000)
    lines.append(f"{number}.wav,{mos}")
Path("ratings.csv").write_text("\n".join(lines))
model = hf_mos.train(examples / "recipes" / "finetune.yaml", train="ratings.csv", output_dir="mine", max_steps=3)
assert model.fingerprint() in Path("mine/README.md").read_text()
subprocess.run(["hf-mos", "evaluate", "ratings.csv", "--model", "mine", "--report", "report.html"], check=True)
