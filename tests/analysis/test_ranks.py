"""Comparing the ranks of a job, and merging their files. The ranks are made up; test_nccl.py has real ones."""

import dataclasses
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cudagraph_inspector as cgi
from cudagraph_inspector.frontends.cli import main
from cudagraph_inspector.model.collectives import MOST_LAUNCHES, Collective, Group, ranks_text
from cudagraph_inspector.model.formats import ranks_json
from cudagraph_inspector.render import overview
from cudagraph_inspector.rules.rank_mismatch import compare
from support.ranks import Rank, all_reduce

KEPT = Path(__file__).parents[1] / "snapshots" / "watch-version-2.json"


def engine(rank, size=2, **options):
    made = Rank(rank, size, **options)
    for tokens in (64, 8):
        made.capture(f"graphs[{tokens}]", all_reduce(4096 * tokens, range(size)))
    return made


def said(*ranks):
    return [each.message for each in compare(each.log for each in ranks)]


def test_ranks_that_replay_different_graphs_are_told_in_the_users_words():
    (message,) = said(engine(0).replay("graphs[64]"), engine(1).replay("graphs[8]"))
    assert message.startswith(
        "Rank 1 replays `graphs[8]` (all_reduce of 32,768 float32, train.py:14) while rank 0 replays `graphs[64]` "
        "(262,144, train.py:14)."
    )


def test_the_odd_ranks_come_first():
    (message,) = said(*(engine(rank, 8).replay("graphs[8]" if rank == 2 else "graphs[64]") for rank in range(8)))
    assert message.startswith("Rank 2 replays `graphs[8]`") and "while ranks 0, 1 and 3–7 replay" in message


def test_one_that_stays_eager_or_skips_a_capture_is_named():
    small = all_reduce(4096 * 8, range(2))
    assert (
        "Rank 1 runs all_reduce of 32,768 float32 eagerly"
        in said(engine(0).replay("graphs[8]"), engine(1).run(small))[0]
    )
    skipping = Rank(1, 2).capture("graphs[8]", small).replay("graphs[8]")
    assert "Rank 1 captures `graphs[8]`" in said(engine(0).replay("graphs[8]"), skipping)[0]


def test_a_rank_that_is_behind_is_a_fault_only_once_it_has_left():
    ahead, behind = engine(0).replay("graphs[8]", 3), engine(1).replay("graphs[8]", 2)
    report = compare([ahead.log, behind.log])
    assert not report and "rank 1 stops before" in report.skipped[0]
    assert "Rank 1 has destroyed the group (train.py:40)" in said(ahead, behind.destroy(Group.of("0", range(2))))[0]
    assert "Rank 1 has ended" in said(Rank(0, 2).run(all_reduce(1, range(2))), Rank(1, 2).end())[0]


def test_pipeline_stages_may_differ_while_their_messages_pair_up():
    def message(kind, elements):
        return Collective(kind, elements, "float32", Group.of("0", range(2)), route=(0, 1))

    first = Rank(0, 2).capture("stage", message("send", 8)).replay("stage", 2).end()
    assert said(first, Rank(1, 2).run(message("recv", 8)).run(message("recv", 8)).end()) == []
    assert "recv of 9 float32 from rank 0" in said(first, Rank(1, 2).run(message("recv", 9)))[0]


def test_two_groups_in_opposite_orders_deadlock_only_on_one_stream():
    def job(streams):
        ranks = [Rank(rank, 2) for rank in range(2)]
        for rank, order in zip(ranks, ("ab", "ba"), strict=True):
            for name in "ab":
                rank.capture(name, all_reduce(8, range(2), name))
            for name in order:
                rank.replay(name, stream=streams[name])
        return said(*ranks)

    assert "waiting in another group" in job({"a": 0, "b": 0})[0] and job({"a": 1, "b": 2}) == []


def test_a_parting_is_not_lost_with_the_launches_that_are_no_longer_kept():
    def job(first):
        return said(
            engine(0).replay("graphs[64]").replay("graphs[8]", MOST_LAUNCHES + 30),
            engine(1).replay(first).replay("graphs[8]", MOST_LAUNCHES + 7),
        )

    assert job("graphs[64]") == [] and "before the latest ones that are kept" in job("graphs[8]")[0]


def test_jobs_at_one_address_are_told_apart_or_left_as_a_gap():
    runs = [engine(rank).replay(name).end() for name in ("graphs[8]", "graphs[64]") for rank in range(2)]
    assert said(*runs) == []
    report = compare(each.log for each in runs[1:])
    assert not report and "were not compared" in report.skipped[0]


def hangs_or_mixes(schedules, graphs):
    """Run the ranks one collective at a time, as blocking NCCL would."""
    queues = [[(name, at) for name in schedule for at in range(len(graphs[name][1]))] for schedule in schedules]
    while any(queues):
        for head in {queue[0] for queue in queues if queue}:
            members = [queues[rank] for rank in graphs[head[0]][0]]
            if all(queue[:1] == [head] for queue in members):
                for queue in members:
                    queue.pop(0)
                break
        else:
            return True
    return False


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.data())
def test_random_schedules_agree_with_running_them(data):
    size = data.draw(st.integers(2, 4))
    groups = st.sampled_from([tuple(range(size)), (0, 1), (size - 2, size - 1), (0, size - 1)])
    graphs = dict(
        enumerate(
            data.draw(
                st.lists(st.tuples(groups, st.lists(st.integers(1, 2), min_size=1, max_size=2)), min_size=1, max_size=4)
            )
        )
    )
    shared = data.draw(st.lists(st.sampled_from(list(graphs)), max_size=8))
    schedules, ranks = [], [Rank(rank, size) for rank in range(size)]
    for rank in ranks:
        own = [name for name, (members, _) in graphs.items() if rank.rank in members]
        schedule = [name for name in shared if name in own]
        if own:
            changed = st.one_of(st.permutations(schedule), st.lists(st.sampled_from(own), max_size=4))
            schedule = data.draw(changed) if data.draw(st.integers(0, 2)) == 2 else schedule
        for name in own:
            members, sizes = graphs[name]
            rank.capture(str(name), *(all_reduce(each, members, str(members)) for each in sizes))
        for name in schedule:
            rank.replay(str(name))
        schedules.append(schedule)
    assert bool(said(*(each.end() for each in ranks))) == hangs_or_mixes(schedules, graphs)


@given(st.sets(st.integers(0, 40), min_size=1))
@settings(derandomize=True)
def test_a_group_keeps_its_ranks(ranks):
    group = Group.of("0", ranks)
    assert {rank for span in group.spans for rank in range(*span)} == ranks and group.size == len(ranks)
    assert ranks_text(ranks).startswith("ranks " if len(ranks) > 1 else "rank ")


def test_a_journal_gives_the_same_log_in_a_few_bytes_a_launch():
    rank, other, writer, reader = engine(0), engine(1), ranks_json.JournalWriter(), ranks_json.JournalReader()
    lines = [writer.entry(rank.log, None)]
    for step in range(3 * MOST_LAUNCHES):
        for each in (rank, other):
            each.replay("graphs[8]" if step % 3 else "graphs[64]")
        lines.append(writer.entry(rank.log, rank.log.launches[-1]))
    for line in lines:
        reader.read(line.encode())
    (log,) = reader.logs.values()
    report = compare([log, other.end().log])
    assert (report, report.gaps, log.launches) == ([], [], rank.log.launches)
    assert sum(map(len, lines)) < 4 * len(lines)


def save_rank(folder, rank):
    """The kept watch, as that rank's."""
    trace = cgi.load(KEPT)
    trace.events = [dataclasses.replace(each, origin=each.origin._replace(rank=rank.rank)) for each in trace.events]
    trace.ranks, trace.report.gaps = [rank.log], compare([rank.log]).gaps
    trace.save(path := folder / f"rank{rank.rank}.json")
    return str(path)


def test_the_files_of_several_machines_are_one_job(tmp_path, capsys):
    ranks = [engine(rank, 4).replay("graphs[8]" if rank == 3 else "graphs[64]") for rank in range(4)]
    files, one = [save_rank(tmp_path, each) for each in ranks], cgi.load(KEPT)
    assert main(["check", *files, "--format", "json"]) == 1
    document = json.loads(capsys.readouterr().out)
    found = {each["rule"]: each for each in document["findings"]}
    assert len(document["findings"]) == len(one.report) + 1 and found[one.report[0].rule]["ranks"] == [0, 1, 2, 3]
    assert found["rank-mismatch"]["message"].startswith("Rank 3") and "recorded here" not in str(document["skipped"])
    # In two steps, it comes to the same.
    assert main(["show", *files[:2], "-o", str(tmp_path / "half.json")]) == 0
    assert main(["show", str(tmp_path / "half.json"), *files[2:], "-o", str(tmp_path / "job.json")]) == 0
    job = cgi.load(tmp_path / "job.json")
    assert [(each.ranks, each.replays) for each in job.graphs] == [
        ((0, 1, 2, 3), 4 * each.replays) for each in one.graphs
    ]
    assert len(job.events) == len(one.events) and job.totals.graphs == 4 * one.totals.graphs
    assert [each["name"] for each in overview.data(job)["ranks"][0]["lanes"]] == ["rank 3", "ranks 0–2"]


@pytest.mark.parametrize(("other", "says"), [("version-1.json", "Only saved watches"), (None, "both have rank 0")])
def test_files_that_do_not_merge_are_refused(tmp_path, capsys, other, says):
    own = save_rank(tmp_path, engine(0))
    (copy := tmp_path / "copy.json").write_text(Path(own).read_text())
    assert main(["check", own, str(KEPT.with_name(other) if other else copy)]) == 2 and says in capsys.readouterr().err


def test_a_strict_check_needs_the_file_of_every_rank(tmp_path):
    files = [save_rank(tmp_path, engine(rank).replay("graphs[8]").end()) for rank in range(2)]
    ignoring = [word for each in cgi.load(KEPT).report for word in ("--ignore", each.rule)]
    assert [main(["check", "--strict", *ignoring, *each]) for each in (files, files[:1])] == [0, 1]


@pytest.mark.parametrize(
    "message",
    [
        "A process was killed or is still running, so its latest graphs and replays may be missing.",
        "Of 2 ranks, only rank 0 recorded here. To compare all, give `check` the files of the others too.",
        "The watch began after init_process_group, so these collectives cannot be compared with other ranks'.",
    ],
)
def test_an_omission_that_an_earlier_release_saved_as_a_limit_fails_a_strict_check(tmp_path, message):
    document = json.loads(KEPT.read_text()) | {"findings": [], "skipped": [message], "omissions": []}
    (path := tmp_path / "old.json").write_text(json.dumps(document))
    assert [main(["check", str(path), *flags]) for flags in ([], ["--strict"])] == [0, 1]
    assert cgi.load(path).report.skipped == [message]
