"""From eager code to a graph that is right: blockers, Deep Validity, and the way into production."""

import re
import threading

import pytest

import cudagraph_inspector as cgi
from support.notebook import problems
from support.random_cells import judge

pytestmark = pytest.mark.libraries

TRAINING = """
from torch import nn
import torch.nn.functional as F
def make(**options):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 4)).cuda()
    opt = torch.optim.AdamW(model.parameters(), **options)
    return model, opt, torch.amp.GradScaler(init_scale=4.0), torch.optim.lr_scheduler.StepLR(opt, 1, 0.9)
x, labels, losses = torch.randn(6, 8).cuda(), torch.tensor([0, 1, 2, 3, 0, 1]).cuda(), []
model, opt, scaler, schedule = make(lr=0.01)
"""
STEP = """opt.zero_grad()
with torch.autocast("cuda"):
    each = F.cross_entropy(model(x), labels, reduction="none")
loss = each[labels > 0].mean()
scaler.scale(loss).backward(); scaler.unscale_(opt)
nn.utils.clip_grad_norm_(model.parameters(), 1.0)
scaler.step(opt); scaler.update()
schedule.step()
losses.append(loss.item())"""


def test_deep_validity_finds_each_wrong_graph_and_no_right_one(nb, torch):
    verdicts = [judge(nb, seed) for seed in range(24)]
    assert [deep for _, _, deep in verdicts] == [is_wrong for is_wrong, _, _ in verdicts]
    assert all(is_wrong for is_wrong, plain, _ in verdicts if plain) and 6 < sum(each[0] for each in verdicts) < 18


@pytest.mark.filterwarnings("ignore:Detected call of `lr_scheduler")
def test_a_training_step_is_right_in_three_runs_and_its_code_gives_the_same_values(nb, torch):
    nb.run(TRAINING)
    assert isinstance(nb.attempt(f"%%cudagraph g\n{STEP}"), cgi.CaptureError)
    nb.panel.press("List all blockers")
    advice = [(each.line, each.help) for each in nb.panel.report]
    assert [line for line, _ in advice] == [5, 6, 8, 8, 10] and not nb["losses"] and not nb["opt"].state
    assert all(any(word in text for _, text in advice) for word in ("torch.where", "fused=True", "capturable=True"))

    mended = STEP.replace("each[labels > 0].mean()", "torch.where(labels > 0, each, 0).sum() / (labels > 0).sum()")
    mended = mended.removesuffix("\nlosses.append(loss.item())")
    nb.run("model, opt, scaler, schedule = make(lr=0.01, fused=True, capturable=True)")
    advice = " ".join(each.help for each in nb.capture(mended).validate())
    assert "--warmup 1" in advice and "Step the scheduler outside" in advice

    afresh = "model, opt, scaler, schedule = make(lr=torch.tensor(0.01).cuda(), fused=True, capturable=True)"
    nb.run(afresh)
    graph = nb.capture(mended.removesuffix("\nschedule.step()"), "--warmup 1 --replay")
    nb.run("schedule.step(); g.replay()")
    assert not [each for each in graph.validate(deep=True) if each.severity != "info"] and graph.verify().ok
    expected, code = nb["model"][0].weight.cpu(), graph.to_code()
    nb.run(f"{afresh}\n{code}\nrun_g(); run_g(); schedule.step(); g.replay()")
    assert isinstance(nb["g"], torch.cuda.CUDAGraph) and torch.equal(nb["model"][0].weight.cpu(), expected)
    assert "cgi" not in code and "in place, as in x.copy_(new): x, labels" in code


def test_a_decode_loop_is_right_in_three_runs(nb, torch):
    pytest.importorskip("transformers")
    nb.run("""
        from transformers import DynamicCache, LlamaConfig, LlamaForCausalLM, StaticCache
        sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
        config, prompt, tokens = LlamaConfig(vocab_size=64, **sizes), torch.tensor([[5, 6]]).cuda(), []
        model = LlamaForCausalLM(config).cuda().eval().requires_grad_(False)
        def start(cache): return cache, model(prompt, past_key_values=cache).logits[:, -1:].argmax(-1)
        cache, token = start(DynamicCache(config=config))
    """)
    step = "token = model(token, past_key_values=cache).logits.argmax(-1)"
    nb.run(f"%%cudagraph --blockers\n{step}\ntokens.append(token.item())")
    assert [each.line for each in nb.panel.report] == [3] and nb["cache"].get_seq_length() == 2
    advice = " ".join(each.help for each in nb.capture(step).validate())
    assert "StaticCache" in advice and "token.copy_(" in advice
    nb.run("cache, token = start(StaticCache(config=config, max_cache_len=16))")
    graph = nb.capture(f"token.copy_({step.removeprefix('token = ')})")
    assert graph.validate(deep=True) == [] and graph.verify().ok


def test_blockers_have_their_statement_count_and_stream(torch):
    x, forked, stray, table = torch.ones(4).cuda(), torch.cuda.Stream(), torch.cuda.Stream(), torch.ones(4).pin_memory()

    def helper():
        return x.sum().item()

    def step():
        x.add_(table.to("cuda", non_blocking=True))
        for _ in range(3):
            helper()
        forked.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(forked):
            x * 2
        with torch.cuda.stream(stray):
            x * 3
        torch.cuda.synchronize()

    first, second, third = (each.message for each in cgi.blockers(step))
    assert "`return x.sum().item()`" in first and "3 times" in first and "x * 3" in second and "waits" in third
    assert x.tolist() == [1] * 4


def test_the_panels_deep_check_finds_a_hidden_clock_and_draws_the_diff(nb, torch):
    nb.run("import time")
    nb.run("%%cudagraph g --replay\nout = x * time.perf_counter()")
    assert not problems(nb["g"])
    nb.panel.press("Deep")
    (found,) = nb.panel.report
    assert (found.rule, found.line, found.nodes) == ("diverges-from-cell", 2, (0,)) and "other = " in found.message
    nb.panel.press("Show diff")
    assert nb.panel.snapshot.nodes[0]["change"] == "changed"


def test_the_code_of_a_cupy_cell_gives_the_same_values(nb, cupy):
    code = nb.capture("v = (u + 1) * 3", "--warmup 1").to_code()
    nb.run(f"{code}\nu.fill(4); g.launch(capture_stream); capture_stream.synchronize()")
    assert isinstance(nb["g"], cupy.cuda.Graph) and nb["v"].get()[0] == 15


def test_the_code_undoes_its_warm_up_refills_its_inputs_and_returns_copies(nb, torch):
    start = "token, norm = torch.ones(2, 4).cuda(), torch.nn.BatchNorm1d(4).cuda(); torch.manual_seed(0)"
    step = "noise = norm(torch.rand_like(token)).detach()\ntoken += noise + x[0]"
    nb.run(start)
    code = nb.capture(step).to_code()
    nb.run(f"{start}\n{step}\nfirst = token.clone()\nx += 1\n{step}\nsecond, mean = token.clone(), norm.running_mean")
    nb.run(f"x -= 1\n{start}\n{code}\nresults = run_g(), run_g(x=x + 1)")
    assert [result["token"].tolist() for result in nb["results"]] == [nb["first"].tolist(), nb["second"].tolist()]
    assert torch.equal(nb["norm"].running_mean, nb["mean"]) and code.startswith("import torch")


def test_the_code_is_headed_by_what_is_wrong(nb, torch):
    graph = nb.capture("x = x * 2")
    graph.edit(0, "other", 3)
    graph.verify()
    heading = graph.to_code().partition("import torch")[0]
    assert all(words in heading for words in ("warning not-replayed", "Verify failed", "no edit"))


def test_deep_keeps_an_exceptions_text_out_of_its_finding(nb, torch):
    nb.run("def check(calls=[]):\n    calls.append(1)\n    assert len(calls) < 2, 'hunter' + '2'")
    (found,) = nb.capture("y = x * 2\ncheck()").validate(deep=True).faults
    assert "AssertionError" in found.message and found.line == 3 and "hunter" not in repr(found)


def test_first_nan_passes_over_an_infinity_that_the_code_asks_for(nb, torch):
    mask = "mask = torch.where(x > 0, -torch.inf, 0.0) + x.masked_fill(x > 0, -torch.inf)"
    graph = nb.capture(f"{mask}\ny = (x * 100).exp()")
    assert graph.find_nan() == len(graph.graph) - 1


def test_verify_says_how_far_each_module_is_from_eager(nb, torch):
    nb.run("model = torch.nn.Sequential(torch.nn.Tanh(), torch.nn.LeakyReLU(0.5), torch.nn.ReLU())\nx[0] = -2")
    graph = nb.capture("y = model[:2](x)\nz = model[2](y)")
    nb.run("model[1].negative_slope = 0.25")
    assert graph.verify().by_module == {"model[0]": 0, "model[1]": pytest.approx(0.3164, 1e-3), "model[2]": 0}


def test_assert_safe(torch):
    x, calls = torch.ones(4).cuda(), []
    cgi.assert_safe(lambda t, by: t * by, x, by=2)
    for function, words in (
        (lambda t: t * len(calls.append(1) or calls), "not-replayed"),
        (lambda t: t.sum().item(), "capture-invalidated"),
        (lambda t: 1, "Nothing was recorded"),
    ):
        with pytest.raises(AssertionError, match=words):
            cgi.assert_safe(function, x)


@pytest.mark.libraries
def test_running_a_training_cell_again_gives_no_warning_about_streams(nb, torch, recwarn):
    nb.run("model = torch.nn.Linear(256, 2).cuda()")
    body = "model.zero_grad()\nloss = model(x).sum()\nloss.backward()"
    torch.set_warn_always(True)
    try:
        nb.capture(body, "--warmup 1").validate(deep=True)
        nb.run(f"%%cudagraph --blockers\n{body}")
    finally:
        torch.set_warn_always(False)
    assert [each for each in recwarn if "AccumulateGrad" in str(each.message)] == []


def test_a_blocker_inside_a_library_is_given_its_place_there(nb, torch):
    pytest.importorskip("transformers")
    nb.run("from transformers import ForcedEOSTokenLogitsProcessor\nend = x[:1].long()")
    nb.run("%%cudagraph --blockers\nforce = ForcedEOSTokenLogitsProcessor(8, end)")
    (found,) = nb.panel.report
    assert re.search(r"Inside the library it is `.+`, at logits_process.py:\d+", found.message)
    assert "driver dump" not in nb.panel.listing() and nb.panel.parts()["heading"]["about"] == ["no graph"]


def test_deep_validity_passes_a_right_graph_beside_an_idle_thread(torch):
    x, is_done = torch.ones(4).cuda(), threading.Event()
    (thread := threading.Thread(target=lambda: is_done.wait())).start()
    try:
        assert not cgi.capture(lambda: x * 2).validate(deep=True).faults
    finally:
        is_done.set()
        thread.join()
