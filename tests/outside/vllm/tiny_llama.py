"""A Llama that is small enough for the emulated device."""

import tokenizers
import torch
import transformers
from settings import LENGTHS, PROMPTS


def save_model(folder):
    """Returns the tokens that the model gives for each prompt on the CPU."""
    torch.manual_seed(0)
    sizes = {"vocab_size": 256, "hidden_size": 64, "intermediate_size": 128, "max_position_embeddings": 64}
    layers = {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.LlamaConfig(**sizes, **layers, initializer_range=0.2, eos_token_id=None, bos_token_id=None)
    model = transformers.LlamaForCausalLM(config).eval()
    model.save_pretrained(folder)
    words = tokenizers.models.WordLevel({f"w{token}": token for token in range(256)}, "w0")
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words)).save_pretrained(folder)
    return [
        model.generate(torch.tensor([ids]), max_new_tokens=length, do_sample=False)[0, len(ids) :].tolist()
        for ids, length in zip(PROMPTS, LENGTHS, strict=True)
    ]
