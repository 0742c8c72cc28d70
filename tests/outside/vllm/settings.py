"""What every run of vLLM here shares."""

# No usage reports and no downloads, and everything on loopback. FlashInfer's kernels are machine code.
ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "FLASHINFER_NO_DOWNLOAD": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
    "VLLM_ALLREDUCE_USE_SYMM_MEM": "0",
    "VLLM_ALLREDUCE_USE_FLASHINFER": "0",
    "VLLM_CACHE_ROOT": "vllm-cache",
}
_NATIVE = ("rms_norm", "fused_add_rms_norm", "rotary_embedding", "rotary_embedding_query_only")
ENGINE = {
    "dtype": "float32",
    "max_model_len": 32,
    "max_num_seqs": 4,
    "max_num_batched_tokens": 32,
    "kv_cache_memory_bytes": 1 << 20,
    "attention_backend": "TRITON_ATTN",
    "compilation_config": {"cudagraph_capture_sizes": [1, 2, 4], "custom_ops": ["none"]},
    "kernel_config": {
        "enable_jit_warmup": False,
        "enable_flashinfer_autotune": False,
        "ir_op_priority": {operator: ["native"] for operator in _NATIVE},
    },
}
PROMPTS, LENGTHS = [[5, 9, 200, 17], [7, 3], [99, 100, 101, 4, 8, 15]], [14, 8, 4]
