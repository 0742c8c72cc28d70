"""Remember the graphs whose `with` block was cut short by a capture error, and refuse to adopt them. torch ends such a
capture as if it were complete.
"""

import contextlib
import traceback
import weakref
from typing import Any

from ..driver import graphs
from ..errors import InspectorError, OptionError
from ..integrations import owner_of
from ..rules.capture_invalidated import is_refusal
from ..variables.files import is_users_file
from ..variables.scope import with_header_names

# Maps each incomplete graph to the driver's id for its capture, and the first line of the error.
_graphs: "weakref.WeakKeyDictionary[Any, tuple[int | None, str]]" = weakref.WeakKeyDictionary()


def note_error(error: BaseException | None) -> None:
    """Record the graphs that were being captured when a notebook cell raised `error`."""
    if error is None or isinstance(error, InspectorError) or not is_refusal(str(error)):
        return
    for frame, line in traceback.walk_tb(error.__traceback__):
        if not is_users_file(frame.f_code.co_filename):
            continue
        for name in with_header_names(frame, line):
            graph = frame.f_locals.get(name, frame.f_globals.get(name))
            with contextlib.suppress(OptionError, TypeError):
                _graphs[graph] = graphs.id_of(owner_of(graph).handle()), str(error).partition("\n")[0]


def refuse_if_cut_short(graph: Any) -> None:
    for known, (number, error) in list(_graphs.items()):
        if known is graph and graphs.id_of(owner_of(graph).handle()) == number:
            raise OptionError(f"This graph is incomplete, because its capture raised: {error} Mend that first.")
