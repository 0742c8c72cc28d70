"""What the adapters know of a part of the user's objects, so that no rule guesses it from a name."""

import enum


class Role(enum.Enum):
    """What a part is to its library, where the checks need to know."""

    GRADIENT = enum.auto()
    # Whether an array takes part in the backward pass.
    TRAINABLE = enum.auto()
    # Whether a module is training. Every module has it.
    MODULE_MODE = enum.auto()
    # The name of a module's class, where no array would show that the module was replaced.
    MODULE_CLASS = enum.auto()
    HOOK_COUNT = enum.auto()
    OPTIMIZER_SETTING = enum.auto()
    GROUP_COUNT = enum.auto()
    # A variable that a function closes over.
    CLOSURE = enum.auto()
