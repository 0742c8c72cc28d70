"""Random torch cells with a random change after the capture, judged by their values. `python -m` runs many seeds."""

import collections
import random
import sys
import warnings

SETUP = """
import itertools, random, types, numpy as np, torch
from torch import nn
torch.manual_seed(0)
x, bias, total = torch.randn(4, 4).cuda(), torch.randn(4).cuda(), torch.zeros(4, 4).cuda()
model = nn.Sequential(nn.Linear(4, 4), nn.LeakyReLU(0.1)).cuda().requires_grad_(False)
gain, flip, extra, steps, carried = 2.0, False, None, 0, torch.ones(4, 4).cuda()
options, scalar, table = types.SimpleNamespace(shift=1.0, title="a"), torch.tensor(2.0), np.array([1.0, 2.0])
rate, unused = torch.tensor(0.5).cuda(), 1
"""
# Each statement, with changes that it does not survive and changes that it does.
STATEMENTS = {
    "h = h + bias": (["bias = bias + 1"], ["bias.add_(1)"]),
    "h = h * gain": (["gain = 3.0"], ["gain = 1.0 + 1", "unused = 2"]),
    "h = model(h) + h": (
        [
            "model[1].negative_slope = 0.9",
            "model[0].register_forward_hook(lambda m, a, out: out + 1)",
            "model[0].weight.data = model[0].weight + 1",
        ],
        ["model[0].weight.add_(1)"],
    ),
    "h = h.flip(0) if flip else h + 1": (["flip = True"], ["flip = False"]),
    "h = h if extra is None else h + extra": (["extra = bias + 1"], []),
    "h = h + options.shift": (["options.shift = 5.0"], ["options.title = 'b'"]),
    "h = h / scalar": (["scalar.fill_(4.0)"], ["scalar.fill_(2.0)"]),
    "h = h - float(table[1])": (["table[1] = 7"], []),
    "h = h * rate": (["rate = rate * 3"], ["rate.mul_(3)"]),
    "total.add_(h)": (["total = total + 1"], ["total.zero_()"]),
    "for i in range(2): h = h + i": ([], ["i = 9"]),
}
MISTAKES = [
    "steps += 1; h = h + steps",
    "carried = carried + 1; h = h + carried",
    "h = h + random.random()",
    "h = h + torch.rand(1).item()",
    "scalar += 1; h = h + scalar",
    "h = h if torch.cuda.is_current_stream_capturing() else h + 1",
]


def judge(nb, seed):
    """Whether the values are wrong, and whether the plain and the deep check warn."""
    chance = random.Random(seed)
    body = chance.sample(sorted(STATEMENTS), 4)
    is_harmful, choice = chance.random() < 0.45, chance.choice(body)
    changes = STATEMENTS[choice][not is_harmful]
    body += chance.sample(MISTAKES, chance.random() < 0.15)
    nb.run(SETUP)
    graph = nb.capture("\n".join(["h = x * 1", *body]), "--replay")
    nb.run(f"{chance.choice(changes) if changes else ''}\nx.copy_(x.flip(1)); pass")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        verified = graph.verify()
        assert verified.compared and not verified.uncomputed
        warns = [any(each.severity != "info" for each in graph.validate(deep)) for deep in (False, True)]
    return (bool(verified.differences), *warns)


if __name__ == "__main__":
    from cudagraph_inspector.examples import toy
    from support.notebook import Notebook

    print(toy.start())
    notebook = Notebook()
    for (is_wrong, plain, deep), count in sorted(
        collections.Counter(judge(notebook, seed) for seed in range(int(sys.argv[1]))).items()
    ):
        print(f"{count} cells: wrong={is_wrong}, the plain rules warn={plain}, Deep Validity warns={deep}")
