"""The demo as the app file of a Gradio Space, which sets GRADIO_SERVER_NAME. MODEL may name a model on the Hub."""

import os

from hf_mos import Scorer
from hf_mos_cli.demo import launch

launch(Scorer(os.environ.get("MODEL")), host=os.environ.get("GRADIO_SERVER_NAME", "127.0.0.1"))
