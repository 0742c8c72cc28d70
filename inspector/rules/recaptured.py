"""One statement captures again and again, and each of its graphs is replayed only once or twice.

A capture costs more than an eager call, so such a graph makes the program slower. The usual causes are an object that
is rebuilt for each call, and a graph for each length of input. The advice needs five such graphs, which must have had
most of that statement's replays. A family that is captured ahead of time, or that is used often, is no waste.

    def transcribe(audio):
        return Decoder(model)(audio)   # captures on its first call

Instead, keep the graph, refill its inputs, and pad them to a few sizes:

    decoder = Decoder(model)
"""

from collections.abc import Iterator

from ..analysis.pool_use import PooledGraph
from ..model.findings import INFO
from ..model.location import Location
from .advice import Review, Saving
from .rule import Rule, RuleKind

RULE = Rule("recaptured", INFO, kind=RuleKind.ADVICE)
_FEWEST_GRAPHS, _MOST_REPLAYS = 5, 2
_REMEDY = "Capture once, keep the graph and refill its inputs. If their sizes vary, pad them to a few, or run eagerly."


def advise(review: Review) -> Iterator[Saving]:
    by_site: dict[Location | None, list[PooledGraph]] = {}
    for graph in review.graphs:
        if not graph.is_compiled:
            by_site.setdefault(graph.site, []).append(graph)
    for site, graphs in by_site.items():
        brief = [graph for graph in graphs if 0 < graph.replays <= _MOST_REPLAYS]
        replays = sum(graph.replays for graph in brief)
        all_replays = sum(graph.replays for graph in graphs)
        if sum(graph.follows_replay for graph in brief) >= _FEWEST_GRAPHS and 2 * replays > all_replays:
            message = (
                f"This statement captured {len(graphs):,} graphs, and {len(brief):,} of them were replayed only once "
                "or twice. A capture costs more than running the code eagerly."
            )
            yield Saving(RULE.finding_at(site, message, _REMEDY, graph=brief[0].name), launches=len(brief))
