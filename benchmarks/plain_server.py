"""The obvious way to serve verdicts: one transformers call with `output_hidden_states` for each request."""

import argparse
import threading

import torch
import uvicorn
from fastapi import FastAPI
from transformers import AutoModelForCausalLM

from benchmarks.harness import fastest_dtype
from novelprobe.model.hosted import find_model
from novelprobe.probes.probe_set import load_probes

parser = argparse.ArgumentParser()
parser.add_argument("model")
parser.add_argument("--port", type=int)
arguments = parser.parse_args()

model = find_model(arguments.model)
probe = load_probes(model).prompt[0]
network = AutoModelForCausalLM.from_pretrained(model.folder, dtype=fastest_dtype())
app, lock = FastAPI(), threading.Lock()


@app.get("/healthz")
def health():
    return {}


@app.post("/v1/audit")
def audit(body: dict):
    tokens = torch.tensor([model.tokenizer.encode(body["messages"])])
    with lock, torch.inference_mode():
        layers = network(tokens, output_hidden_states=True, logits_to_keep=1).hidden_states
    return {
        "score": float(
            probe.read(torch.stack([layers[each][:, -1] for each in probe.layers], 1).float().numpy())[0]
        )
    }


uvicorn.run(app, port=arguments.port, log_level="warning")
