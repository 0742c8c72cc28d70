"""Write a random program that uses CUDA graphs. With EAGER set, the same text runs on the CPU with no graph."""

import random
import textwrap
from dataclasses import dataclass

FAULT_STARTS = (1, 10, 100)

# A setting of the model: how `forward` uses it, and a statement that changes it.
SETTINGS = {
    "attribute": ("h = h * self.gain", "model.gain = 3.0"),
    "class attribute": ("h = h + self.shift", "type(model).shift = 2.0"),
    "global": ("h = h * GAIN", "{lib}GAIN = 3.0"),
    "config": ("scale = self.config.scale / 2\nh = h * scale", "model.config.scale = 5.0"),
    "replaced config": ("h = h * self.config.scale", "model.config = {lib}Config(scale=5.0)"),
    "enum": ("h = h * 2 if self.mode is Mode.FAST else h * 3", "model.mode = {lib}Mode.EXACT"),
    "flag": ("if self.residual:\n    h = h + x", "model.residual = True"),
    "string": ("h = ACTIVATIONS[self.kind](h)", "model.kind = 'sigmoid'"),
    "absent key": ("h = h / self.options.get('temperature', 1.0)", "model.options['temperature'] = 0.5"),
    "key test": ("if 'clip' in self.options:\n    h = h.clamp(-0.01, 0.01)", "model.options['clip'] = True"),
    "absent attribute": ("h = h * getattr(self.config, 'boost', 1.0)", "model.config.boost = 2.0"),
    "environment": ("h = h * float(os.environ.get('JUDGE_GAIN', '1'))", "os.environ['JUDGE_GAIN'] = '2'"),
    "context variable": ("h = h * CURRENT.get()", "{lib}CURRENT.set(4.0)"),
    "thread-local": ("h = h * LOCAL.scale", "{lib}LOCAL.scale = 4.0"),
    "function": ("h = self.act(h)", "model.act = torch.sigmoid"),
    "global function": ("h = finish(h)", "{lib}finish = lambda t: t * 7"),
    "method": ("h = self.head(h)", "model.head = lambda t: t * 7"),
    "class method": ("h = self.head(h)", "type(model).head = lambda self, t: t * 7"),
    "property": ("h = h * self.doubled", "model.gain = 3.0"),
    "closure": ("h = self.scaler(h)", "model.set_scaler(3.0)"),
    "numpy scalar": ("h = h * float(self.alpha)", "model.alpha = np.float32(3)"),
    "layer list": ("for layer in self.layers:\n    h = layer(h)", "model.layers.append(nn.Tanh())"),
    "replaced layer": ("for layer in self.layers:\n    h = layer(h)", "model.layers[1] = nn.Sigmoid()"),
    "loop count": ("for _ in range(self.repeats):\n    h = h * 1.5", "model.repeats = 3"),
    "coefficients": ("h = sum(c * h for c in self.coefficients)", "model.coefficients[1] = 4.0"),
    "built-in setting": ("h = self.leaky(h - 1)", "model.leaky.negative_slope = 0.5"),
    "patched forward": ("h = self.leaky(h)", "model.leaky.forward = lambda t: t * 2"),
    "hook": ("h = self.leaky(h)", "model.leaky.register_forward_hook(lambda m, i, o: o * 2)"),
    "weight": ("h = h + 0", "model.fc.weight = nn.Parameter(model.fc.weight * 2, requires_grad=False)"),
    "buffer": ("h = h + self.offset", "model.offset = model.offset + 1"),
    "optional tensor": ("if self.mask is not None:\n    h = h * self.mask", "model.mask = model.offset * 0"),
}
# The same, where the change cannot reach the GPU.
BOOKKEEPING = [
    ("self.calls += 1", "model.calls = 0"),
    ("self.rows += x.size(0)", "pass"),
    ("log.debug('step %d of %s', STATE.step, self.label)", "{lib}STATE.step = step; model.label = f'run {{step}}'"),
    ("if STATE.verbose:\n    log.info('shape %s', tuple(x.shape))", "{lib}STATE.verbose = step % 2 == 1"),
    ("began = time.perf_counter()\nself.seconds += time.perf_counter() - began", "model.seconds *= 0.5"),
    ("assert len(x) <= self.limit, 'too many rows'", "model.limit += 1"),
    ("self.history.append(len(x))", "model.history.append(step)"),
    ("self.counts['forward'] = self.counts.get('forward', 0) + 1", "model.counts[step] = 1"),
    ("self.report(STATE.step)", "{lib}STATE.step = step"),
    ("if STATE.step % 50 == 49:\n    self.report(0)", "{lib}STATE.step = step"),
    ("if len(x) > self.limit:\n    raise ValueError(self.label)", "model.limit += 1"),
    ("with torch.profiler.record_function(self.label):\n    h = h + 0", "model.label = f'run {{step}}'"),
    ("pass", "model.config = {lib}Config(**vars(model.config)) if len(vars(model.config)) == 2 else model.config"),
    ("h = h * getattr(self.config, 'scale', STATE.step)", "{lib}STATE.step = step"),
    ("pass", "model.config.epoch = step; model.options['seen'] = step"),
    ("pass", "model.unused = nn.Identity(); model.spare = torch.zeros(2, device=DEVICE)"),
]
IMPORTS = """
import collections, contextlib, contextvars, dataclasses, enum, functools, logging, os, threading, time, types
import numpy as np, torch
from torch import nn
"""
LIBRARY = """
log, STATE, GAIN = logging.getLogger("judge"), types.SimpleNamespace(step=0, verbose=False), 1.5
CURRENT, LOCAL = contextvars.ContextVar("current", default=1.0), threading.local()
LOCAL.scale = 1.0
Mode = enum.Enum("Mode", "FAST EXACT")
ACTIVATIONS = {{"tanh": torch.tanh, "sigmoid": torch.sigmoid}}

@dataclasses.dataclass
class Config:
    scale: float = 2.0
    epoch: int = 0

def finish(t):
    return t - 1

def make_scaler(factor):
    def scale(t):
        return t * factor
    def set_factor(new):
        nonlocal factor
        factor = new
    return scale, set_factor

class Net(nn.Module):
    shift = 1.0

    def __init__(self):
        super().__init__()
        self.fc, self.leaky, self.unused = nn.Linear(4, 4), nn.LeakyReLU(0.1), nn.Tanh()
        self.layers = nn.ModuleList([nn.Linear(4, 4), nn.ReLU()])
        self.register_buffer("offset", torch.ones(4))
        self.gain, self.config, self.mode, self.residual, self.kind = 1.0, Config(), Mode.FAST, False, "tanh"
        self.options, self.act, self.alpha, self.repeats, self.mask = {{}}, torch.tanh, np.float32(1), 1, None
        self.coefficients, (self.scaler, self.set_scaler) = [1.0, 0.5], make_scaler(1.0)
        self.calls, self.rows, self.seconds, self.limit, self.label = 0, 0, 0.0, 100, "run"
        self.history, self.counts = [], {{}}

    @property
    def doubled(self):
        return self.gain * 2

    def head(self, t):
        return t + 1

    def report(self, step):
        if not STATE.verbose:
            return
        log.info("%s: step %d, call %d", self.label, step, self.calls)

    def forward(self, x):
        h = self.fc(x)
{forward}
        return h

def record(function, *inputs, pool=None):
    function(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool):
        output = function(*inputs)
    return graph, output
"""
MAIN = """
torch.manual_seed(0)
model, results, kept, best = {lib}Net().to(DEVICE).requires_grad_({trains}), [], [], None
{setup}
for step in range({steps}):
    batch = torch.linspace(-1, 2, {rows} * 4).reshape(-1, 4).add(step % 7).to(DEVICE)
{bookkeeping}
    if step == {start}:
{change}
{step}
{use}
{end}
"""
# Where a runner keeps its input: a line of its class, the statement that makes the input, and the way to it.
STORAGE = [
    ("", "self.x = zeros", "self.x"),
    ("__slots__ = ('model', 'x', 'outputs', 'graphs', 'pool', 'turn')", "self.x = zeros", "self.x"),
    ("", "self.io = {'x': zeros}", "self.io['x']"),
    ("", "self.io = types.SimpleNamespace(x=zeros)", "self.io.x"),
    ("", "self.io = dataclasses.make_dataclass('IO', ['x'], slots=True)(zeros)", "self.io.x"),
]
CAPTURES = [
    "self.model({x}[:n])\ngraph = torch.cuda.CUDAGraph()\nwith torch.cuda.graph(graph, pool=self.pool):\n"
    "    y = self.model({x}[:n])\nreturn graph, y",
    "return {lib}record(lambda: self.model({x}[:n]), pool=self.pool)",
    "return {lib}record(self.model, {x}[:n], pool=self.pool)",
    "self.model({x}[:n])\ngraph = torch.cuda.CUDAGraph()\nwith torch.cuda.graph(graph, pool=self.pool):\n"
    "    self.outputs[:n] = self.model({x}[:n])\nreturn graph, self.outputs",
    "return {lib}record(lambda: self.outputs[:n].copy_(self.model({x}[:n])), pool=self.pool)",
]
# How graphs are kept: what the constructor does, and how a call finds its graph.
CACHES = {
    "buckets": ("for n in (8, 4, 2):\n    self.graphs[n] = self.capture(n)", "graph, y = self.graphs[n]"),
    "comprehension": ("self.graphs = {n: self.capture(n) for n in (8, 4, 2)}", "graph, y = self.graphs[n]"),
    "lazy": ("pass", "if n not in self.graphs:\n    self.graphs[n] = self.capture(n)\ngraph, y = self.graphs[n]"),
    "lru": (
        "self.graphs = functools.lru_cache(maxsize=3)(self.capture)",
        "graph, y = self.graphs(n)",
    ),
    "double buffers": (
        "self.graphs = [{n: self.capture(n) for n in (8, 4, 2)} for _ in range(2)]",
        "self.turn ^= 1\ngraph, y = self.graphs[self.turn][n]",
    ),
}
REPLAYS = [
    "graph.replay()",
    "side.wait_stream(torch.cuda.current_stream())\nwith torch.cuda.stream(side):\n    graph.replay()\n"
    "torch.cuda.current_stream().wait_stream(side)",
]
RUNNER = """
side = None if EAGER else torch.cuda.Stream()
class Runner:
    {declaration}
    def __init__(self, model):
        zeros = torch.zeros(8, 4, device=DEVICE)
        self.model, self.turn, self.outputs = model, 0, torch.zeros_like(zeros)
        {make_input}
        self.reset()
    def reset(self):
        self.graphs, self.pool = {{}}, None if EAGER else {pool}
        if not EAGER:
{fill}
    def capture(self, n):
{capture}
    def __call__(self, batch):
        n = next(size for size in (2, 4, 8) if size >= len(batch))
        {x}[: len(batch)] = batch
        if EAGER:
            return self.model({x}[:n])[: len(batch)]
{find}
{replay}
        return y[: len(batch)]
{others}
runner = Runner(model)
"""
SCRIPT = """
x = torch.zeros(4, 4, device=DEVICE)
def forward():
    return model(x)
def capture():
    global graph, y
    if not EAGER:
{capture}
capture()
"""
TRAINING = """
x, optimizer = torch.zeros(4, 4, device=DEVICE), torch.optim.SGD(model.parameters(), 1e-3, momentum=0.5)
def train():
    optimizer.zero_grad()
    loss = model(x).tanh().square().mean()
    loss.backward()
    optimizer.step()
    return loss.detach()
def capture():
    global graph, y
    train()
    if not EAGER:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            y = train()
capture()
"""
REFILL_AND_REPLAY = "x.copy_(batch)\nif EAGER:\n    y = {}()\nelse:\n    graph.replay()\nout = y"
# What becomes of a step's output. The later ones keep it, from the start of the fault on.
USES = ["results.append(out.sum().item())", "results.append(out.detach().clone())", "results.append(out.cpu())"]
KEEPS = {
    "collected": "kept.append(out{view})",
    "collected in records": "kept.append({{'step': step, 'out': out{view}}})",
    "previous": "if best is not None:\n    results.append((out.sum() - best.sum()).item())\nbest = out{view}",
    "best": "if step == {start}:\n    best = out{view}",
    "best in a record": "if step == {start}:\n    best = {{'step': step, 'out': out{view}}}",
    "sample": "if step == {start} + 2:\n    kept.append(out{view})",
}
END = """
kept += [] if best is None else [best]
results += [item['out'] if isinstance(item, dict) else item for item in kept]
results = [torch.as_tensor(item).sum().item() for item in results]
"""


@dataclass
class Program:
    """`library` is the text of an installed package that `main` imports as `lib`. It is empty if there is none."""

    main: str
    library: str
    shape: str
    fault: str | None
    start: int


def _block(text, depth):
    return textwrap.indent(text, "    " * depth)


def _runner(rng, lib):
    declaration, make_input, x = rng.choice(STORAGE)
    cache = rng.choice(list(CACHES))
    setup = RUNNER.format(
        declaration=declaration,
        make_input=make_input,
        x=x,
        pool=rng.choice(["None", "torch.cuda.graph_pool_handle()"]),
        fill=_block(CACHES[cache][0], 3),
        capture=_block(rng.choice(CAPTURES).format(x=x, lib=lib), 2),
        find=_block(CACHES[cache][1], 2),
        replay=_block(rng.choice(REPLAYS), 2),
        others=rng.choice(["", f"draft = Runner({lib}Net().to(DEVICE).requires_grad_(False))"]),
    )
    rebind = f"old = {x}; {x} = {x}.clone()".replace("self", "runner")
    return f"runner, {cache}", setup, "out = runner(batch)", rebind, "runner.reset()"


def _script(rng, lib):
    inline = "forward()\ngraph = torch.cuda.CUDAGraph()\nwith torch.cuda.graph(graph):\n    y = model(x)"
    capture = rng.choice([inline, f"graph, y = {lib}record(forward)", f"graph, y = {lib}record(model, x)"])
    setup = SCRIPT.format(capture=_block(capture, 2))
    return "script", setup, REFILL_AND_REPLAY.format("forward"), "old = x; x = x.clone()", "capture()"


def _training(rng, lib):
    return "training", TRAINING, REFILL_AND_REPLAY.format("train"), "old = x; x = x.clone()", "capture()"


def _graphed_callable(rng, lib):
    graphed = "torch.cuda.make_graphed_callables(model, (torch.zeros(4, 4, device=DEVICE),), allow_unused_input=True)"
    return "graphed callable", f"fast = model if EAGER else {graphed}", "out = fast(batch)", None, None


def _compiled(rng, lib):
    setup = (
        "def head(t):\n    return t.tanh() * 2\nfast = head if EAGER else torch.compile(head, mode='reduce-overhead')"
    )
    return "compiled", setup, "with torch.no_grad():\n    out = fast(model(batch))", None, None


SHAPES = {_runner: 10, _script: 4, _training: 2, _graphed_callable: 3, _compiled: 1}


def generate(seed):
    """Half of the programs get one fault. Some of the others make the same change and then capture again."""
    rng = random.Random(seed)
    lib = rng.choice(["", "", "lib."])
    shape, setup, step, rebind, recapture = rng.choices(list(SHAPES), list(SHAPES.values()))[0](rng, lib)
    settings, bookkeeping = rng.sample(list(SETTINGS), 3), rng.sample(BOOKKEEPING, 3)
    start, rows = rng.choice(FAULT_STARTS), "(4, 7, 2, 3)[step % 4]" if shape.startswith("runner") else "4"
    changes = {f"setting: {settings[0]}": SETTINGS[settings[0]][1].format(lib=lib)}
    fault, change, use = None, "pass", rng.choice(USES)
    if rebind and rng.random() < 0.3:
        changes = {"rebound input": rebind}
    elif shape == "training" and rng.random() < 0.4:
        changes = {"learning rate": "optimizer.param_groups[0]['lr'] = 0.1"}
    keep = rng.choice(list(KEEPS))
    is_faulty, keeps = seed % 2 == 1, shape == "compiled" or rng.random() < 0.3
    if keeps:
        view = rng.choice(["", ".detach()", "[None]", ".data"]) if is_faulty else ".detach().clone()"
        use += f"\nif step >= {start}:\n" + _block(KEEPS[keep].format(view=view, start=start), 1)
        fault = f"kept output: {keep}, out{view}" if is_faulty else None
    elif is_faulty:
        fault, change = changes.popitem()
    elif recapture and rng.random() < 0.5:
        change = f"{changes.popitem()[1]}\n{recapture}"
    forward = [*(SETTINGS[name][0] for name in settings), *(inside for inside, _ in bookkeeping)]
    rng.shuffle(forward)
    library = IMPORTS + LIBRARY.format(forward=_block("\n".join(forward), 2))
    main = MAIN.format(
        lib=lib,
        trains=shape in ("training", "graphed callable"),
        setup=setup,
        steps=start + 9,
        rows=rows,
        bookkeeping=_block("\n".join(outside.format(lib=lib) for _, outside in bookkeeping), 1),
        start=start,
        change=_block(change, 2),
        step=_block(step, 1),
        use=_block(use, 1),
        end=END,
    )
    head = f"{IMPORTS}import judged_library as lib\n" if lib else library
    return Program(head + main, library if lib else "", shape, fault, start)
