"""Does a language lower the score? Two Piper voices read the same sentences in four, so nothing else differs.

python benchmarks/languages.py [--model M]

It needs examples/embedded/requirements.txt. The voices have an English accent, and Piper is not seeded.
"""

import argparse
import sys

from timing import EXAMPLES

from hf_mos import Scorer

SENTENCES = {
    "en-us": ["The ferry leaves the harbour at seven.", "We had dinner in the garden with some old friends."],
    "es": ["El barco sale del puerto a las siete.", "Cenamos en el jardín con unos viejos amigos."],
    "de": ["Die Fähre verlässt den Hafen um sieben.", "Wir haben im Garten mit alten Freunden gegessen."],
    "fi": ["Lautta lähtee satamasta seitsemältä.", "Söimme puutarhassa vanhojen ystävien kanssa."],
}

if __name__ == "__main__":
    sys.path.append(str(EXAMPLES / "embedded"))
    from voices import piper

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model")
    scorer = Scorer(parser.parse_args().model)
    for language, texts in SENTENCES.items():
        scores = scorer.predict(piper(text, voice, language) for text in texts * 5 for voice in ("ljspeech", "john"))[0]
        print(f"{language}: {scores.mean():.2f}, with a standard error of {scores.std() / len(scores) ** 0.5:.2f}")
