"""The roles that library adapters give to parts of the user's objects, so that no rule guesses from a name."""

import enum


class Role(enum.Enum):
    """What a part of an object means to its library, where the checks need to know."""

    GRADIENT = enum.auto()
    # This is the flag that says whether an array takes part in the backward pass.
    TRAINABLE = enum.auto()
    # This is the class of an object that was replaced by one of another class.
    CLASS = enum.auto()
    # These are a container's length, and the elements of a small host array.
    LENGTH = enum.auto()
    CONTENTS = enum.auto()
    HOOK_COUNT = enum.auto()
    OPTIMIZER_SETTING = enum.auto()
    OPTIMIZER_STATE = enum.auto()
    GROUP_COUNT = enum.auto()
    # This is a variable that a function closes over.
    CLOSURE = enum.auto()
