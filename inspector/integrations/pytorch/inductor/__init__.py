"""torch.compile: its calls, its tree of recordings, the outputs that it hands out, and the code that it generates.

Nothing here imports the compiler, which takes seconds. Each hook goes in when the program has imported its module.
"""
