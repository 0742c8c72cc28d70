"""Analyses of snapshots and traces. Nothing here needs a GPU.

- What the picture shows: start with fold.py, then structure.py, fold_tree.py and view.py.
- Diffs: start with diff.py, which uses alignment.py, fields.py and prediction.py.
- Node order and data flow: ordering.py and dataflow.py.
- Memory: memory_use.py for one graph, and pool_use.py for the pools of a run.
- Watched runs: steady_step.py, compiled_calls.py and rank_order.py.
"""
