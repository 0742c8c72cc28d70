"""Stock vLLM on a random two-layer Llama. It prints RIGHT if its tokens are those of transformers on the CPU.

Usage: serve.py full|default|two-ranks [FAULT...], where each FAULT is a function of faults.py.
"""

import os
import sys

from settings import ENGINE, ENVIRONMENT, LENGTHS, PROMPTS

os.environ.update(ENVIRONMENT)
if sys.argv[2:]:
    # The fault is planted in this process, so the engine must run here too.
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"

import faults  # noqa: E402
from tiny_llama import save_model  # noqa: E402
from vllm import LLM, SamplingParams  # noqa: E402


def main(mode, *planted):
    expected, compilation = save_model("tiny"), dict(ENGINE["compilation_config"])
    if mode != "default":
        compilation.update(mode=0, cudagraph_mode="FULL_DECODE_ONLY")
    for fault in planted:
        getattr(faults, fault)()
    options = ENGINE | {"compilation_config": compilation, "tensor_parallel_size": 2 if mode == "two-ranks" else 1}
    llm = LLM("tiny", skip_tokenizer_init=True, disable_custom_all_reduce=True, **options)
    sampling = [SamplingParams(temperature=0, max_tokens=n, ignore_eos=True, detokenize=False) for n in LENGTHS]
    results = llm.generate([{"prompt_token_ids": ids} for ids in PROMPTS], sampling, use_tqdm=False)
    # A prompt that fits a captured size goes through the piecewise graphs.
    results += llm.generate({"prompt_token_ids": PROMPTS[0]}, sampling[0], use_tqdm=False)
    tokens = [list(result.outputs[0].token_ids) for result in results]
    print("RIGHT" if tokens == [*expected, expected[0]] else "WRONG", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
