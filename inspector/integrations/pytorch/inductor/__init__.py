"""Follow torch.compile's calls, CUDA graph trees, outputs and generated code. Start with `calls.py`.

Nothing here imports the compiler, which takes seconds. Each hook is installed when the program imports its module.
"""
