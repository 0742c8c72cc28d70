"""Seeded programs in the shapes of real code (`programs`), each judged by the values of its eager twin (`verdicts`)."""
