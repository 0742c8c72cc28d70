"""Follow all the processes of one `run`, and merge their reports into one verdict.

Start with `supervisor.py`, the parent, and then `member.py`, its counterpart in each watched process.
"""
