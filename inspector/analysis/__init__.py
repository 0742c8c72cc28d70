"""Analyses of snapshots and traces. Nothing here needs a GPU.

- The picture: structure.py, fold_tree.py and view.py decide what is drawn. Start with fold.py.

- Diffs: start with diff.py, which uses alignment.py, fields.py and prediction.py.

- Node order and data flow: ordering.py and dataflow.py. Memory: memory_use.py and pool_use.py.

- Watched runs: steady_step.py, compiled_calls.py and rank_order.py.
"""
