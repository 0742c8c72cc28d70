"""A program that keeps the output itself, with no view, fails exactly if its value differs from eager code's."""

import functools
import gc
import io
import types

import pytest

import cudagraph_inspector as cgi

pytestmark = pytest.mark.libraries

BATCHES = [3, 1, 2, 5, 4]
PROGRAMS = {}


def program(kept_as=None):
    def add(function):
        PROGRAMS[function.__name__] = function, kept_as
        return function

    return add


def total(tensor):
    return tensor.sum().item()


def best_and_last(step):
    for batch in BATCHES:
        out = step(batch)
        if batch == 1:
            best = out
    return best, out


class Trainer:
    def fit(self, step):
        for batch in BATCHES:
            self.last = step(batch)
            if batch == 1:
                self.best = self.last

    def best_total(self):
        return self.best.sum().item()


class Tracker:
    def __init__(self):
        self.best, self.best_loss, self.last = None, 1e9, None

    def update(self, out):
        if (loss := total(out)) < self.best_loss:
            self.best, self.best_loss = out, loss
            self.saved = self.best.clone()
        if out is not None:
            self.last = out
        return loss == self.best_loss


@program("best")
def given_to_a_helper(step):
    for batch in BATCHES:
        out = step(batch)
        if batch == 1:
            best = out
    return total(best)


@program("best")
def renamed_and_put_in_a_list(step):
    for batch in BATCHES:
        out = step(batch)
        if batch == 1:
            best = out
    final, results = best, []
    results += [] if final is None else [final]
    return [each.sum().item() for each in results]


@program("best")
def returned(step):
    first, _ = best_and_last(step)
    return total(first)


@program()
def returned_beside_the_last_one(step):
    _, second = best_and_last(step)
    return total(second)


@program('state["best"]')
def in_a_dictionary(step):
    state = {}
    for batch in BATCHES:
        out = step(batch)
        if batch == 1:
            state["best"] = out
    return total(state["best"])


@program("best[1]")
def in_a_tuple_that_is_saved(step):
    import torch

    best = 1e9, None
    for batch in BATCHES:
        out = step(batch)
        if (loss := total(out)) < best[0]:
            best = loss, out
    torch.save(best[1], file := io.BytesIO())
    return total(torch.load(io.BytesIO(file.getvalue())))


@program("samples[0]")
def appended_once(step):
    samples = []
    for batch in BATCHES:
        out = step(batch)
        if batch == 2:
            samples.append(out)
    return total(samples[0])


@program()
def appended_and_used_in_the_same_pass(step):
    pending, totals = [], []
    for batch in BATCHES:
        out = step(batch)
        if batch % 2:
            pending.append(out)
        for each in pending:
            totals.append(each.sum().item())
        pending.clear()
    return totals


@program("self.best")
def left_in_an_attribute(step):
    (trainer := Trainer()).fit(step)
    return trainer.best_total()


@program()
def left_in_an_attribute_in_each_pass(step):
    (trainer := Trainer()).fit(step)
    return total(trainer.last)


@program("tracker.best")
def kept_by_a_tracker(step):
    tracker = Tracker()
    for batch in BATCHES:
        tracker.update(step(batch))
    return total(tracker.best)


@program()
def last_one_of_a_tracker(step):
    tracker = Tracker()
    for batch in BATCHES:
        tracker.update(step(batch))
    return total(tracker.last)


@program()
def best_one_of_a_tracker_read_at_once(step):
    tracker, totals = Tracker(), []
    for batch in BATCHES:
        if tracker.update(step(batch)):
            totals.append(total(tracker.best))
    return totals, total(tracker.saved)


@program("best[1]")
def chosen_by_min(step):
    best = 1e9, None
    for batch in BATCHES:
        out = step(batch)
        best = min(best, (total(out), out), key=lambda pair: pair[0])
    return total(best[1])


@program()
def fed_back_in_the_statement_that_replays(step):
    previous, totals = None, []
    for batch in BATCHES:
        out = step(batch if previous is None else previous.sum().item() + batch)
        totals.append(total(out))
        previous = out
    return totals


@program()
def read_on_the_line_that_replays(step):
    previous, totals = None, []
    for batch in BATCHES:
        out = step(batch); totals.append(total(out))  # fmt: skip  # noqa: E702
        previous = out.detach()
    return totals, total(previous)


@program("best")
def yielded_by_a_generator(step):
    for index, out in enumerate(step(batch) for batch in BATCHES):
        total(out)
        if index == 1:
            best = out
    return total(best)


@program("state.previous")
def previous_one_in_an_attribute(step):
    state, totals = types.SimpleNamespace(previous=None), []
    for batch in BATCHES:
        out = step(batch)
        if state.previous is not None:
            totals.append(total(state.previous))
        state.previous = out
    return totals


@program()
def previous_one_read_before_the_replay(step):
    previous, totals = None, []
    for batch in BATCHES:
        if previous is not None:
            totals.append(total(previous))
        previous = step(batch)
    return totals


@program("best")
def skipped_by_continue(step):
    for batch in BATCHES:
        out = step(batch)
        if batch != 1:
            continue
        best = out
    return total(best)


@program("best")
def chosen_by_an_expression(step):
    best = None
    for batch in BATCHES:
        out = step(batch)
        best = out if batch == 1 else best
    return total(best)


@program("first")
def first_one(step):
    first = None
    for batch in BATCHES:
        out = step(batch)
        if first is None:
            first = out
    return total(first)


@program("one")
def two_calls(step):
    one = step(1)
    other = step(2)
    return total(one), total(other)


@program()
def found_and_left_at_once(step):
    for batch in BATCHES:
        out = step(batch)
        if batch == 2:
            found = out
            break
    return total(found)


@program()
def kept_under_a_setting(step, keeps_last=True):
    for batch in BATCHES:
        out = step(batch)
        if keeps_last:
            last = out
    return total(last)


@program()
def assigned_in_both_branches(step):
    totals = []
    for batch in BATCHES:
        out = step(batch)
        if batch % 2:
            shown = out
            totals.append(None)
        else:
            shown = out
        totals.append(shown.sum().item())
    return totals


@program()
def assigned_and_read_under_the_same_test(step):
    totals = []
    for batch in BATCHES:
        out = step(batch)
        if batch % 2:
            shown = out
        totals.append(None)
        if batch % 2:
            totals.append(shown.sum().item())
    return totals


@program('best["out"]')
def unpacked_by_a_comprehension(step):
    for batch in BATCHES:
        out = step(batch)
        if batch == 1:
            best = {"batch": batch, "out": out}
    records = [best]
    outputs = [record["out"] for record in records]
    return outputs[0].sum().item()


@program()
def kept_in_a_last_pass_that_takes_the_branch(step):
    for index, batch in enumerate(BATCHES):
        out = step(batch)
        if index % 3 == 0 or index == len(BATCHES) - 1:
            shown = out
    return total(shown)


@program("shown")
def kept_in_a_pass_before_the_last(step):
    for index, batch in enumerate(BATCHES):
        out = step(batch)
        if index % 3 == 0:
            shown = out
    return total(shown)


@program("shown")
def kept_under_a_test_whose_counter_moves_on(step):
    index = 0
    while index < len(BATCHES):
        out = step(BATCHES[index])
        if index % 2:
            shown = out
        index += 1
    return total(shown)


@program()
def kept_under_a_test_that_never_holds(step, mode="train"):
    totals = []
    for batch in BATCHES:
        out = step(batch)
        if mode == "eval":
            totals.append(None)
        else:
            shown = out
        totals.append(total(shown))
    return totals


@program("shown")
def kept_under_a_test_that_stops_holding(step):
    totals = []
    for index, batch in enumerate(BATCHES):
        out = step(batch)
        if index < 4:
            shown = out
        totals.append(total(shown))
    return totals


@program("encode[cached 0]")
def memoised(step):
    encode = functools.cache(step)
    return [total(encode(batch)) for batch in (1, 2, 1)]


@program()
def memoised_as_copies(step):
    encode = functools.lru_cache(8)(lambda batch: step(batch).clone())
    return [total(encode(batch)) for batch in (1, 2, 1)]


@pytest.fixture(params=["in the pool", "preallocated", "pinned"])
def watched_step(request, torch):
    x = torch.zeros(4).cuda()
    y = torch.zeros(4).pin_memory() if request.param == "pinned" else torch.zeros(4).cuda()
    with cgi.watch() as watch:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            y = x * 2 if request.param == "in the pool" else y.copy_(x * 2, non_blocking=True)

        def step(batch):
            x.fill_(batch)
            graph.replay()
            torch.cuda.synchronize()
            return y

        yield step, watch


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_kept_name_is_given_if_the_values_are_wrong(torch, watched_step, name):
    (function, kept_as), (step, watch) = PROGRAMS[name], watched_step
    is_wrong = function(step) != function(lambda batch: torch.full((4,), 2.0 * batch))
    assert is_wrong == bool(kept_as)
    found = [(finding.rule, finding.message.split("`")[1]) for finding in watch.findings]
    assert found == [("aliased-output", kept_as)] * is_wrong


@pytest.mark.parametrize("verify", [False, True])
def test_a_dictionary_may_hold_the_runner_and_its_latest_result(torch, verify):
    x, state = torch.zeros(4).cuda(), {"runner": types.SimpleNamespace(), "seen": []}

    def capture():
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            return graph, x * 2

    with cgi.watch(verify=verify) as watch:
        graph, state["runner"].output = capture()
        for batch in BATCHES:
            x.fill_(batch)
            graph.replay()
            out = state["runner"].output[:]
            if batch != BATCHES[0]:
                state["latest"] = out[:]
            state["seen"].append(total(out))
    assert not watch.findings


def test_a_name_that_is_bound_once_and_read_after_each_replay_is_a_static_output(watched_step):
    (step, watch), static, totals = watched_step, None, []
    for batch in BATCHES:
        out = step(batch)
        if static is None:
            static = out
        totals.append(static.sum().item())
    assert totals == [8 * batch for batch in BATCHES] and not watch.findings


def test_a_memoised_method_keeps_the_output(watched_step):
    step, watch = watched_step

    class Encoder:
        @functools.lru_cache(maxsize=8)  # noqa: B019
        def encode(self, batch):
            return step(batch)

    encoder = Encoder()
    assert [total(encoder.encode(batch)) for batch in (1, 2, 1)] == [8, 16, 16]
    assert [finding.rule for finding in watch.findings] == ["aliased-output"]


@pytest.mark.parametrize("is_copied", [False, True])
def test_numpy_views_are_collected(watched_step, is_copied):
    (step, watch), results = watched_step, []
    for batch in BATCHES:
        result = step(batch).cpu().numpy()
        results.append(result.copy() if is_copied else result)
    is_wrong = [result[0] for result in results] != [2 * batch for batch in BATCHES]
    assert [finding.rule for finding in watch.findings] == ["aliased-output"] * is_wrong


def test_a_view_may_be_made_for_a_replay_to_fill(watched_step):
    (step, watch), runner = watched_step, types.SimpleNamespace()
    y = step(0)

    def run(batch):
        out = y[:2]
        runner.out = y.view(2, 2)
        out.zero_()
        step(batch)
        return out

    assert [(total(run(batch)), total(runner.out)) for batch in BATCHES] == [(4 * b, 8 * b) for b in BATCHES]
    assert not watch.findings


def test_a_view_that_one_replay_filled_is_lost_at_the_next(watched_step):
    step, watch = watched_step
    y = step(0)

    def run(batch):
        out = y[:2]
        step(batch)
        return out

    first, second = run(1), run(2)
    assert total(second - first) == 0
    assert [finding.rule for finding in watch.findings] == ["aliased-output"]


def test_a_view_that_is_read_one_replay_late(watched_step):
    (step, watch), previous, totals = watched_step, None, []
    for batch in BATCHES:
        y = step(batch)
        if previous is not None:
            totals.append(total(previous))
        previous = y[:]
    assert totals == [8 * batch for batch in BATCHES[1:]]
    assert [finding.rule for finding in watch.findings] == ["aliased-output"]


@pytest.mark.parametrize("is_copied", [False, True])
def test_buckets_share_a_preallocated_output(torch, is_copied):
    x, outputs, graphs, totals = torch.zeros(4).cuda(), torch.zeros(4).cuda(), {}, []

    def run(size, batch):
        x.fill_(batch)
        if size in graphs:
            graphs[size].replay()
        else:
            outputs[:size] = x[:size] * 2
        return outputs[:size].clone() if is_copied else outputs[:size]

    with cgi.watch() as watch:
        for size in (4, 2):
            graphs[size] = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graphs[size]):
                outputs[:size] = x[:size] * 2
        for batch in BATCHES:
            assert total(run(3, batch)) == 6 * batch
            small, large = run(2, batch), run(4, 10)
            totals.append((total(small), total(large)))
    assert (totals == [(4 * batch, 80) for batch in BATCHES]) == is_copied
    assert {finding.rule for finding in watch.findings} == (set() if is_copied else {"aliased-output"})


@pytest.mark.parametrize("is_kept", [False, True])
def test_gradients_may_be_old_views_of_one_flat_buffer(torch, is_kept):
    model, x, flat, kept = torch.nn.Linear(2, 2).cuda(), torch.ones(2).cuda(), torch.zeros(6).cuda(), []
    model.weight.grad, model.bias.grad = flat[:4].view(2, 2), flat[4:]
    # The views become old, as they are in a real program.
    gc.collect()
    with cgi.watch() as watch:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            flat.zero_()
            model(x).sum().backward()
        for batch in BATCHES:
            x.fill_(batch)
            graph.replay()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 100.0)
            kept.append(model.weight.grad.detach() if is_kept else model.weight.grad.detach().clone())
        assert ([total(gradient) for gradient in kept] == [4 * batch for batch in BATCHES]) != is_kept
    assert {finding.rule for finding in watch.findings} == ({"aliased-output"} if is_kept else set())


@pytest.fixture
def buckets(torch):
    x, outputs, graphs = torch.zeros(4).cuda(), torch.zeros(4).cuda(), {}

    def run(size, batch):
        x.fill_(batch)
        graphs[size].replay()
        return outputs

    with cgi.watch() as watch:
        for size in (4, 2, 1):
            graphs[size] = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graphs[size]):
                outputs[:size] = x[:size] * 2
        yield run, watch


def test_a_last_short_chunk_overwrites_the_one_before(torch, buckets):
    run, watch = buckets
    assert total(torch.cat([run(size, size)[:size] for size in (4, 2)])) != 4 * 8 + 2 * 4
    assert [finding.rule for finding in watch.findings] == ["aliased-output"]


def test_each_bucket_may_have_a_view_that_is_made_at_its_first_use(buckets):
    (run, watch), views = buckets, {}
    for batch, size in enumerate((4, 2, 4, 1, 2, 2, 1, 4)):
        outputs = run(size, batch)
        if size not in views:
            views[size] = outputs[:size]
        assert total(views[size]) == 2 * batch * size
    assert not watch.findings


def test_a_kept_view_is_read_through_a_new_one(watched_step):
    step, watch = watched_step
    first, second = step(1)[:2], step(2)[:2]
    assert total(second) == 8
    assert first.detach().sum().item() == 8
    assert [(finding.rule, finding.subject) for finding in watch.findings] == [("aliased-output", "first")]


def test_a_view_may_be_an_argument_of_the_step_that_overwrites_it(watched_step):
    step, watch = watched_step

    def advance(previous):
        return step(previous[0].item())[:2]

    for _ in range(4):
        view = step(1)[:2]
        assert advance(view).detach().sum().item() == 8
    assert not watch.findings


def test_a_numpy_view_from_before_the_capture_is_collected(torch):
    x, detector, results = torch.zeros(4).cuda(), types.SimpleNamespace(pinned=torch.zeros(4).pin_memory()), []
    detector.boxes = detector.pinned.numpy()
    with cgi.watch() as watch:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            detector.pinned.copy_(x * 2, non_blocking=True)
        for batch in BATCHES:
            x.fill_(batch)
            graph.replay()
            torch.cuda.synchronize()
            results.append(detector.boxes)
    assert [result[0] for result in results] == [8] * 5
    assert [finding.rule for finding in watch.findings] == ["aliased-output"]


def test_a_kept_view_of_an_old_buffer_is_found_after_a_collection(torch):
    x, outputs, previous, changes = torch.zeros(4).cuda(), torch.zeros(4).cuda(), None, []
    gc.collect()
    with cgi.watch() as watch:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            outputs[:] = x * 2
        for batch in BATCHES:
            x.fill_(batch)
            graph.replay()
            out = outputs[:2]
            latest = total(out)
            if previous is not None:
                changes.append(latest - total(previous))
            previous = out.detach()
            gc.collect()
    assert not any(changes) and {finding.rule for finding in watch.findings} == {"aliased-output"}


@pytest.mark.parametrize("is_copied", [False, True])
def test_a_kept_view_stays_kept_through_a_later_capture_that_reaches_it(torch, is_copied):
    x, outputs, graphs = torch.zeros(4).cuda(), torch.zeros(4).cuda(), {}

    def run(size, batch, state):
        x.fill_(batch)
        if size not in graphs:
            graphs[size] = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graphs[size]):
                sorted(state)
                outputs[:size] = x[:size] * 2
        graphs[size].replay()

    with cgi.watch() as watch:
        run(4, 1, state := {"best": None})
        state["best"] = outputs[:3].clone() if is_copied else outputs[:3]
        run(2, 2, state)
        run(4, 3, state)
        assert (total(outputs[:3]) != total(state["best"])) == is_copied
    assert [finding.rule for finding in watch.findings] == ([] if is_copied else ["aliased-output"])
