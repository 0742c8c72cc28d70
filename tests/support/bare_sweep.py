"""Hold a watched run of torch's op_db to an unwatched one, with the emulator's kernels off. See bare_operators.py.

From tests/, `python -m support.bare_sweep` goes through all of it. Give names for some, or a number for a sample.
"""

import sys

from support.operator_sweep import sweep


def differences(chosen, samples_each):
    """The outcomes without a watch, and each call that differs under one, with both of its outcomes."""
    plain, watched = (
        dict(line.split(": ", 1) for _, line in sweep(chosen, samples_each, "support.bare_operators", mode))
        for mode in ("unwatched", "watched")
    )
    calls = (call for call in plain | watched if plain.get(call) != watched.get(call))
    return plain, [(call, plain.get(call), watched.get(call)) for call in calls]


if __name__ == "__main__":
    outcomes, differing = differences(sys.argv[1:], 1)
    for call, then, now in differing:
        print(f"{call}\n    unwatched: {then}\n    watched:   {now}")
    # With no kernel to fill them, some operators read sizes and pivots that are garbage.
    print("Crashed without a watch too:", *(call for call, found in outcomes.items() if found.startswith("exit")))
    results = sum(outcome.startswith("[") for outcome in outcomes.values())
    print(f"{len(outcomes)} calls, of which {results} gave a result; {len(differing)} differ")
    sys.exit(bool(differing))
