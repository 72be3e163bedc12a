"""Runs each line of stdin, a JSON string of code, in a process that has never imported hf_mos.

The processes are forked from this one, so that the seconds of importing transformers are spent once.
"""

import json
import os
import sys
import traceback

import datasets  # noqa: F401
from transformers import AutoFeatureExtractor, AutoModel, Trainer, pipeline  # noqa: F401

replies = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
for line in sys.stdin:
    if pid := os.fork():
        if status := os.waitpid(pid, 0)[1]:
            print(json.dumps({"error": f"the process died with status {status}"}), file=replies, flush=True)
        continue
    assert "hf_mos" not in sys.modules
    sys.stdin = open(os.devnull)  # noqa: SIM115, PTH123 (a prompt must not eat the next job)
    names = {"AutoFeatureExtractor": AutoFeatureExtractor, "AutoModel": AutoModel, "pipeline": pipeline}
    try:
        exec(json.loads(line), names)
        reply = json.dumps({"result": names.get("result")})
    except BaseException:
        reply = json.dumps({"error": traceback.format_exc()})
    print(reply, file=replies, flush=True)
    os._exit(0)
