import json
import os
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import pytest
from hub.loopback import TOKEN, Hub


@pytest.fixture(scope="session")
def hub():
    with Hub() as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="session")
def fresh(hub, tmp_path_factory):
    """Run code in a new process whose Hub is the loopback one, and return its `result`. Keywords become variables.

    huggingface_hub reads its endpoint when it is imported, so nothing may be pushed from the tests' own process.
    """
    home = tmp_path_factory.mktemp("hub-home")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
    environment |= {"HF_ENDPOINT": hub.url, "HF_TOKEN": TOKEN, "HF_HOME": str(home), "NO_PROXY": "127.0.0.1"}
    environment |= dict.fromkeys(
        ["HF_HUB_DISABLE_XET", "HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_PROGRESS_BARS"], "1"
    )
    environment |= {"OMP_NUM_THREADS": "1", "HF_UPDATE_DOWNLOAD_COUNTS": "0", "DISABLE_SAFETENSORS_CONVERSION": "1"}
    command = [sys.executable, "-P", Path(__file__).with_name("forker.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with (
        (home / "log").open("w") as log,
        subprocess.Popen(command, env=environment, cwd=home, stderr=log, **pipes) as p,
    ):

        def run(code, **variables):
            plain = json.loads(json.dumps(variables, default=str))
            print(json.dumps(f"globals().update({plain!r})\n{textwrap.dedent(code)}"), file=p.stdin, flush=True)
            reply = json.loads(p.stdout.readline())
            if "error" in reply:
                raise ChildProcessError(reply["error"])
            return reply["result"]

        yield run
