"""What an edit, a rebind and a probe cost the host, on a Llama of 32 layers."""

import functools
import itertools
import time

import common
from common import report

import cudagraph_inspector as cgi
from cudagraph_inspector.examples import toy

print("Device:", toy.start())

import torch  # noqa: E402
import transformers  # noqa: E402

# The CPU time of the program's thread, which leaves the emulated device's thread out.
medians = functools.partial(common.medians, clock=time.thread_time)
torch.set_num_threads(1)
PROBED = "model.model.layers[1].mlp"


class Llama:
    """A model with its inputs. With a mask of its own, the model copies nothing from the host."""

    def __init__(self, layers: int) -> None:
        sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": layers, "num_attention_heads": 4}
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=64, **sizes)).cuda().eval()
        ids, mask = torch.zeros(1, 8, dtype=torch.long).cuda(), torch.zeros(1, 1, 8, 8).cuda()
        model.requires_grad_(False)
        self.forward = lambda: model(ids, attention_mask=mask, use_cache=False).logits
        self.spares = {"ids": ids.clone(), "mask": mask.clone()}
        self.graph = cgi.capture(self.forward, warmup=1, replay=2)


def ready_to_launch(graph: cgi.LiveGraph) -> None:
    """Do the work that a change has left for the next replay, such as making the clone that has the probes."""
    with graph.record.context.current():
        graph._launcher.instantiate()
        graph._launcher.launch_function(with_probes=bool(graph.probes))


def edits() -> None:
    edited, updated = Llama(32), Llama(32).graph
    graph, values = edited.graph, itertools.cycle([1e-5, 1e-4])
    norm = next(n for n, node in graph.graph.nodes(data=True) if node.get("operands", {}).get("other") == "1e-06")

    def timed(change):
        return lambda: (change(), ready_to_launch(graph))

    def rebind(name):
        return timed(lambda: graph.rebind(name, edited.spares[name].clone()))

    def update():
        assert updated.update().ok

    def update_and_edit():
        """An update leaves an executable whose nodes the driver knows by an earlier graph."""
        update()
        start = time.thread_time()
        updated.edit(norm, "other", next(values))
        ready_to_launch(updated)
        return time.thread_time() - start

    jobs = {
        "an edit": timed(lambda: graph.edit(norm, "other", next(values))),
        "a rebind of the tokens": rebind("ids"),
        "a rebind of the mask, which each layer reads": rebind("mask"),
    }
    whole, *parts = medians(update, *jobs.values())
    for what, seconds in zip(jobs, parts, strict=True):
        report(f"Exec update / {what}", whole / seconds, at_least=20)
    report("Exec update / the first edit after one", whole / sorted(update_and_edit() for _ in range(3))[1])


def adding_a_probe() -> None:
    llama = Llama(32)
    capture, probe = medians(
        lambda: cgi.capture(llama.forward).close(), lambda: (llama.graph.probe(PROBED), ready_to_launch(llama.graph))
    )
    report("a capture / adding a probe", capture / probe, at_least=1)


def probed_replay(replays: int = 8) -> None:
    """The launch and the wait are left out. What remains is the host's work on the probe's results."""

    def added_seconds(layers: int) -> float:
        graph, spent = Llama(layers).graph, []
        probe, probes = graph.probe(PROBED, stop="nan"), graph._launcher.probes

        def timed(method, *arguments):
            start = time.thread_time()
            try:
                return method(*arguments)
            finally:
                spent[-1] += time.thread_time() - start

        for name in ("prepare", "collect", "stopper", "fetch_values"):
            setattr(probes, name, functools.partial(timed, getattr(probes, name)))
        for _ in range(replays):
            spent.append(0.0)
            graph.replay()
        assert len(probe.stats) == replays
        return min(spent)

    report("the host's work for a probed replay, 32 / 4 layers", added_seconds(32) / added_seconds(4), at_most=1.3)


for benchmark in (edits, adding_a_probe, probed_replay):
    benchmark()
