"""What the adapters know of a part of the user's objects, so that no rule guesses it from a name."""

import enum


class Role(enum.Enum):
    """What a part is to its library, where the checks need to know."""

    GRADIENT = enum.auto()
    # Whether an array takes part in the backward pass.
    TRAINABLE = enum.auto()
    # The class of an object that was replaced by another kind.
    CLASS = enum.auto()
    # A container's length, and the elements of a small host array.
    LENGTH = enum.auto()
    CONTENTS = enum.auto()
    HOOK_COUNT = enum.auto()
    OPTIMIZER_SETTING = enum.auto()
    GROUP_COUNT = enum.auto()
    # A variable that a function closes over.
    CLOSURE = enum.auto()
