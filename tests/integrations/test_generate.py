"""A real model's unchanged `generate`, with its graphs made by torch.compile, under `cudagraph-inspector run`."""

import json
import subprocess
import sys

import pytest

import cudagraph_inspector as cgi
from support import settings

pytestmark = pytest.mark.libraries

SCRIPT = """
import json, torch, transformers

name = "distilbert/distilgpt2"
tokenizer = transformers.AutoTokenizer.from_pretrained(name)
model = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
prompt = tokenizer("The capital of France is", return_tensors="pt")
options = {"max_new_tokens": 8, "do_sample": False, "pad_token_id": tokenizer.eos_token_id}
on_cpu = model.generate(**prompt, **options)
compiling = transformers.CompileConfig(mode="reduce-overhead")
on_gpu = model.cuda().generate(**prompt.to("cuda"), **options, cache_implementation="static", compile_config=compiling)
manager = torch._inductor.cudagraph_trees.get_manager(0)
print(json.dumps([-1 - next(manager.warmup_node_counter), next(manager.graph_counter)]))
print(json.dumps([tokenizer.decode(each[0]) for each in (on_cpu, on_gpu)]))
"""


def test_generate_with_reduce_overhead_prints_the_cpus_text(tmp_path):
    pytest.importorskip("transformers")
    (tmp_path / "generate.py").write_text(SCRIPT)
    command = [
        sys.executable,
        "-m",
        "cudagraph_inspector",
        "run",
        *["--emulate"] * (not settings.on_gpu),
        "--output=watch.json",
        "generate.py",
    ]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0 and "computes nothing" not in done.stderr, done.stderr
    on_cpu, on_gpu = json.loads(done.stdout.splitlines()[-1])
    assert on_gpu == on_cpu and len(on_cpu.split()) > 8
    warm_ups, recordings = json.loads(done.stdout.splitlines()[-2])
    account = f"had 7 calls: {warm_ups} warmed up, {recordings} recorded and {7 - warm_ups - recordings} replayed"
    assert "1 graph checked · 6 replays" in done.stderr, done.stderr
    assert account in repr(cgi.load(tmp_path / "watch.json").summary())
