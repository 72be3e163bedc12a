"""Train a recipe on any number of GPUs or machines: accelerate launch examples/train.py RECIPE.yaml [--key value]"""

import sys

from hf_mos_cli.main import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
