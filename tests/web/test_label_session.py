import json
import os
import shutil
import sys
import threading
from collections import Counter
from itertools import chain, product
from pathlib import Path

import pytest
from colours import colour_of, ids_of, loose_photos, teach
from PIL import Image
from tiny import same_weights

import vlssl
from vlssl.features import encoder_choice
from vlssl.probe.solvers import single_label
from vlssl.probe.solvers.arrays import NO_CLASS
from vlssl.project import result_folder
from vlssl.project.project import Project
from vlssl.readers.classes import limit
from vlssl.runtime.errors import VlsslError
from vlssl.web.label import learning, review, snapshot
from vlssl.web.label.notes import SessionNotes
from vlssl.web.label.opening import open_session
from vlssl.web.label.schema import (
    Accuracy,
    ClassCounts,
    ClassInNeed,
    Delivery,
    Mark,
    NotFound,
    PageAnswer,
    Receipt,
)
from vlssl.web.label.worker import Worker

OPEN, SKIP, NONE = Mark("open"), Mark("skip"), Mark("none")
CLASSES = ["red", "green", "blue"]


@pytest.fixture
def opened(tmp_path, vit):
    """Opens sessions on 36 loose images, whose files' names tell their colours."""
    sessions, photos = [], loose_photos(tmp_path / "loose", 12)

    def open_one(source=photos, start=False, **options):
        session = open_session(str(source), tmp_path / "run", "cpu", **{"encoders": [vit]} | options)
        sessions.append(session)
        if start:
            session.start()
            session.wait()
        return session

    yield open_one
    for session in sessions:
        session.close()


def give(session, ids, mark, **more):
    mark = Mark("class", mark) if isinstance(mark, str) else mark
    session.answer([PageAnswer(id, mark, **more) for id in ids])
    session.wait()


def test_from_no_classes_to_a_saved_model(opened, embedded):
    session = opened(start=True)
    assert len(embedded) == 36
    assert {colour_of(card.file) for card in session.next()[:6]} == set(CLASSES)
    assert session.add_classes(["red", " green ", "blue", "RED"]) == [*CLASSES, "red"]
    give(session, ids_of(session, "red")[:1], "red")
    assert "needs a label for 'green', 'blue'" in session.status().waiting
    assert session.next()[0].guesses == []

    teach(session, 3)
    status = session.status()
    assert [(entry.labels, entry.guesses, entry.correct) for entry in status.classes] == [(3, 9, 3)] * 3
    assert (status.waiting, status.embedding, status.refitting) == (None, None, False)
    assert status.estimate.accuracy == 1
    assert status.estimate.low == pytest.approx(
        1 / (1 + (1.3 / 9 + 1 / 100) * 1.96**2), abs=1e-4
    )  # Wilson's, with no mistake
    assert len(cards := session.next()) == 27
    assert all(card.guesses[0].name == colour_of(card.file) for card in cards)
    subset = session.subset("guessed", "blue")
    assert set(subset.ids) == set(ids_of(session, "blue")[3:])
    assert subset.confidences == sorted(subset.confidences)

    session.finish()
    session.wait()
    finish = session.status().finish
    assert (finish.stage, finish.is_current, finish.has_report, finish.accuracy) == ("done", True, True, 1)
    assert vlssl.load(session.project.folder).info["labelled"] == 9  # no guess became a label
    assert len(embedded) == 36
    teach(session, 4)
    assert not session.status().finish.is_current
    assert [point.labels for point in opened().status().history] == [9, 12]


def test_what_the_model_waited_for_is_not_asked_for_once_it_is_there(opened):
    session = opened(start=True)
    assert session.status().waiting == "Name at least two classes."
    session.close()  # as if the model were busy reading the names
    session.add_classes(CLASSES)
    assert session.status().waiting is None


def test_names_alone_give_guesses_and_no_labels(opened, siglip):
    status = opened(start=True, encoders=[siglip], classes="red,green,blue").status()
    assert (status.labelled, sum(entry.guesses for entry in status.classes), status.estimate) == (0, 36, None)


def test_it_guesses_before_the_embedding_ends_and_takes_labelled_images_first(opened, monkeypatch):
    session, embed, seen = opened(classes="red,green,blue"), learning.LiveProbe.embed, []
    for colour in CLASSES:
        give(session, ids_of(session, colour)[-1:], colour)  # the last that would otherwise be embedded

    def watching(learner, *arguments):
        session._model.guesser.wait()
        seen.append(session.status())
        return embed(learner, *arguments)

    monkeypatch.setattr(learning.LiveProbe, "embed", watching)
    assert len(session.next()) == 33
    session.start()
    session.wait()
    assert [entry.embedding.done for entry in seen] == [0, 24]
    statuses = [*seen, session.status()]
    guessed = [status.flagged + sum(entry.guesses for entry in status.classes) for status in statuses]
    assert guessed == [0, 21, 33]


def test_skipped_and_foreign_images_leave_the_queue_and_the_guesses(opened):
    session = opened(start=True, classes="red,green,blue")
    teach(session, 1)
    skipped, foreign = ids_of(session, "red")[1:3]
    give(session, [skipped], SKIP)
    give(session, [foreign], NONE)
    assert not {skipped, foreign} & {
        *(card.id for card in session.next()),
        *session.subset("guessed", "red").ids,
    }
    again = opened()
    assert (again.subset("skip").ids, again.subset("none").ids) == ([skipped], [foreign])
    assert [entry.name for entry in again.status().classes] == CLASSES


def test_the_page_learns_as_fit_does_and_finish_saves_fits_model(opened, photos, monkeypatch, tmp_path):
    asked, solve = [], single_label.solve
    monkeypatch.setattr(single_label, "solve", lambda *a, **o: asked.append((a[1], o)) or solve(*a, **o))
    session = opened(photos, start=True, other="Blue", shares="red=3,green=1")
    give(session, [session.next()[0].id], NONE)
    with pytest.raises(VlsslError, match="no class"):
        session.add_classes(["blue"])
    session.project.rename_class("red", "warm")
    status = session.status()
    session.wait()
    assert ([entry.name for entry in status.classes], status.none_of_these) == (["green", "warm"], 4)
    labels, options = asked[-1]
    assert Counter(labels.tolist()) == {NO_CLASS: 4, -1: 11, 0: 3, 1: 3}
    assert options["class_prior"].tolist() == [0.25, 0.75]

    session.finish()
    session.wait()
    assert session.status().finish.stage == "done"
    assert vlssl.fit(session.project.folder, output=tmp_path / "again").classes == ["green", "warm"]
    assert same_weights(session.project.folder, tmp_path / "again")


def test_outsiders_have_one_subset_and_their_like_is_not_asked_about_again(opened, tmp_path):
    for number in range(4):
        Image.new("RGB", (32, 32), (250, 250 - number, 250)).save(tmp_path / f"loose/{number}xwhitex.png")
    session = opened(start=True, classes="red,green,blue")
    teach(session, 4)
    example, *rest = ids_of(session, "white")
    give(session, [example], NONE)
    teach(session, 5)
    flagged, status = session.subset("flagged").ids, session.status()
    guessed = [session.subset("guessed", name).ids for name in CLASSES]
    assert set(rest) <= set(flagged) and len(flagged) == status.flagged < 6
    assert [len(ids) for ids in guessed] == [entry.guesses for entry in status.classes]
    assert sorted(chain(flagged, *guessed)) == sorted(card.id for card in session.next())
    assert {card.id for card in session.next()[-3:] if card.outsider} == set(rest)


@pytest.mark.parametrize("n_labels", [0, 3])
def test_skipping_moves_away_from_a_class_that_has_no_name_for_a_while(opened, monkeypatch, n_labels):
    session = opened(start=True, classes="red,green")
    for colour in ("red", "green"):
        give(session, ids_of(session, colour)[:n_labels], colour)
    give(session, ids_of(session, "blue")[:1], SKIP)
    asked = [colour_of(card.file) for card in session.next()]
    assert "blue" not in asked[: 18 if n_labels else 2] and asked.count("blue") == 11

    monkeypatch.setattr(snapshot, "RECENT_ANSWERS", 1)
    give(session, ids_of(session, "red")[-1:], "red")
    assert "blue" in [colour_of(card.file) for card in session.next()[:2]]


def test_a_restart_knows_the_saved_model_and_whether_it_has_every_label(opened, tmp_path):
    session = opened(start=True, classes=CLASSES)
    teach(session, 3)
    give(session, ids_of(session, "red")[-1:], NONE)
    assert session.status().finish.stage == "idle"
    session.finish()
    session.wait()
    again = opened()
    assert again.status().finish == session.status().finish
    assert (again.status().finish.is_current, again.status().finish.accuracy) == (True, 1)

    give(again, ids_of(again, "red")[:1], "blue")  # which leaves the number of labels as it was
    assert (again.status().finish.stage, again.status().finish.is_current) == ("done", False)
    vlssl.fit(tmp_path / "run")
    assert again.status().finish.is_current


def test_none_of_these_is_counted_as_no_class_and_notes_follow_the_labels(opened, capsys):
    session = opened(classes=CLASSES)
    give(session, ids_of(session, "red")[-2:], NONE)
    give(session, ids_of(session, "red")[:1], "red")
    capsys.readouterr()
    again = opened()
    printed = capsys.readouterr().out
    assert "Found 3 classes: 1 labelled, 2 of none of the classes, 33 unlabelled" in printed
    assert "No image is labelled 'green', 'blue'" in again.status().remarks[0]
    teach(again, 1)
    assert again.status().remarks == session.status().remarks == []


def test_classes_beyond_the_limit_are_refused_before_any_is_added(opened, monkeypatch):
    monkeypatch.setattr(limit, "MAX_CLASSES", 4)
    session = opened(classes=CLASSES)
    with pytest.raises(VlsslError, match=r"would give 5 classes, and the limit is 4\. [^-]*$"):
        session.add_classes(["RED", "cyan", "mauve"])
    session.add_classes(["RED", "cyan"])
    give(session, session.dataset.ids[:1], NONE)  # which is no class
    assert [entry.name for entry in opened().status().classes] == [*CLASSES, "cyan"]


def test_many_images_keep_their_space_until_the_classes_change(opened, monkeypatch):
    built, space = [], learning.Space
    monkeypatch.setattr(learning, "MAX_FOLD_POOL", 30)
    monkeypatch.setattr(learning, "Space", lambda *given: built.append(given[1]) or space(*given))
    session = opened(start=True, classes="red,green,blue")
    teach(session, 2)
    teach(session, 3)
    assert all(card.guesses[0].name == colour_of(card.file) for card in session.next())
    session.project.merge_classes("blue", "none of these")
    assert session.status().none_of_these == 3
    session.wait()
    assert (built, session.status().fault) == ([3, 2], None)


def test_the_estimate_on_the_page_is_that_of_the_saved_model(opened):
    session = opened(start=True, classes="red,green,blue")
    by_lot = [
        PageAnswer(id, Mark("class", CLASSES[row % 3])) for row, id in enumerate(session.dataset.ids[:24])
    ]
    session.answer(by_lot)  # labels that mean nothing, so that any other folds give other mistakes
    session.finish()
    session.wait()
    status = session.status()
    assert status.estimate.accuracy == status.finish.accuracy < 1
    assert f"{status.estimate.low:.0%} to {status.estimate.high:.0%}" in status.finish.measured


@pytest.mark.parametrize(
    ("alike", "option", "used"), [(36, None, 2), (24, None, 1), (36, False, 1), (0, True, 2)]
)
def test_details_join_when_fit_would_use_them(opened, vit, monkeypatch, embedded, alike, option, used):
    """The images look alike for as long as no more than `alike` have been seen."""
    monkeypatch.setattr(encoder_choice, "PROBE_ENCODERS", [vit])
    monkeypatch.setattr("vlssl.data.views.THUMBNAIL_SIDE", 255)  # so both decode alike, as the real ones do
    monkeypatch.setattr(encoder_choice, "look_alike", lambda _, digests: len(digests) <= alike)
    monkeypatch.setattr(encoder_choice, "PROBE_DETAILS", f"details:{vit}")
    session = opened(start=True, classes="red,green,blue", details=option, patches=False)
    teach(session, 3)
    assert [entry.guesses for entry in session.status().classes] == [9] * 3
    assert (len(session._model._problem.embedded.features.arrays), embedded.count(vit)) == (used, 36)
    embedded.clear()
    assert len(vlssl.fit(session.project.folder).encoders) == used
    assert not embedded


def test_a_bad_option_is_refused_and_not_kept(opened):
    session = opened(classes="red,green,blue", shares="red=50%")
    before = session.project.options
    for option in (
        {"other": "junk"},
        {"shares": "mauve=1%"},
        {"test": "/no/such/folder"},
        {"label_column": "lable"},
    ):
        with pytest.raises(VlsslError, match=r"junk|mauve|no/such|lable"):
            opened(**option)
        assert Project(session.project.folder).options == before


def test_any_mark_can_follow_any_other_but_skip_keeps_a_label(opened, photos):
    session = opened(photos)
    labels, marks = session.snapshot().labels, [OPEN, SKIP, NONE, Mark("class", "red"), Mark("class", "blue")]
    ids = [session.dataset.ids[labels.argmin()], session.dataset.ids[labels.argmax()]]
    give(session, ids, SKIP)
    assert [session.card(id).mark for id in ids] == [SKIP, Mark("class", "red")]
    for first, second in product(marks, marks):
        for mark in (OPEN, first, second):
            give(session, ids, mark)
        expected = first if second == SKIP and first != OPEN else second
        assert [session.card(id).mark for id in ids] == [expected, expected]


def test_an_undo_or_a_repeat_never_overrides_a_later_answer(opened):
    first, second = opened(classes="red,green,blue"), opened()
    mine, shared = first.dataset.ids[:2]
    red = [PageAnswer(id, Mark("class", "red")) for id in (mine, shared)]
    first.answer(red, Delivery("batch"))
    give(second, [shared], "blue")
    first.answer(red, Delivery("batch"))
    second.project.rename_class("red", "crimson")
    receipt = first.answer([PageAnswer(id, OPEN, undoes="batch") for id in (mine, shared)])
    assert receipt == Receipt({shared: Mark("class", "blue")}, not_undone=1)
    assert [second.card(id).mark for id in (mine, shared)] == [OPEN, Mark("class", "blue")]
    give(first, [mine], "red")
    assert second.card(mine).mark.name == "crimson"


def test_answers_count_from_when_they_were_given_and_one_tabs_stay_in_order(opened):
    session = opened(classes="red,green,blue")
    id = session.dataset.ids[0]
    for name, tab, waited, expected in [
        ("red", "a", 0, "red"),
        ("blue", "b", 60, "red"),
        ("green", "a", 30, "green"),  # its first answer was slow in transit, and this one waited behind it
    ]:
        session.answer([PageAnswer(id, Mark("class", name))], Delivery(name, tab, waited))
        assert session.card(id).mark.name == expected


def test_a_batch_saves_what_it_can(opened):
    session = opened(classes="red,green")
    one, two = session.dataset.ids[:2]
    absent = PageAnswer("0" * 32, Mark("class", "red"))
    with pytest.raises(NotFound, match="of 2 answers"):
        session.answer(
            [PageAnswer("?", SKIP), PageAnswer(one, Mark("class", "mauve")), PageAnswer(two, SKIP), absent]
        )
    assert [session.card(id).mark for id in (one, two)] == [OPEN, SKIP]
    assert session.project.state().labels == {absent.id: ("red",)}


def test_a_wrong_label_is_disputed_until_somebody_has_checked_it(opened):
    session = opened(start=True, classes="red,green,blue")
    teach(session, 8)
    give(session, [wrong := ids_of(session, "red")[0]], "blue")
    doubts = session.review()
    assert [(entry.id, entry.label, entry.likelier) for entry in doubts.label_errors] == [
        (wrong, "blue", "red")
    ]
    assert [(entry.first, entry.second, entry.mistakes) for entry in doubts.confused_pairs] == [
        ("red", "blue", 1)
    ]
    assert session.subset("labelled", "blue").ids[0] == wrong
    between = [session.card(id).guesses for id in session.subset("between", "red", "blue").ids]
    assert {frozenset(guess.name for guess in entry[:2]) for entry in between} == {frozenset(["red", "blue"])}
    give(session, [wrong], "blue", checked=True)
    assert opened(start=True).review().label_errors == []
    give(session, [wrong], "blue")
    assert session.status().label_errors == 1


def test_old_guesses_follow_a_rename_and_a_merge(opened):
    session = opened(start=True, classes="red,green,blue")
    teach(session, 3)
    session.close()  # so that no new guesses come
    session.project.rename_class("red", "warm")
    session.project.merge_classes("green", "blue")
    assert session.status().classes == [
        ClassCounts("warm", 3, 9, 3, 3, 1),
        ClassCounts("blue", 6, 18, 6, 6, 1),
    ]
    assert sum(guess.confidence for guess in session.next()[0].guesses) == pytest.approx(1, abs=1e-3)
    with pytest.raises(VlsslError, match="has 3 labels"):
        session.project.remove_class("warm")


def test_labels_given_during_a_fit_and_by_it_all_stay(opened, monkeypatch, tmp_path):
    session, write = opened(classes="red,green,blue"), result_folder.write_result
    teach(session, 1)
    ours, theirs = ids_of(session, "red")[1:3]
    (tmp_path / "more.csv").write_text(
        f"path,label\n{session.dataset.images.name(session.dataset.row(theirs))},red\n"
    )

    def meanwhile(*arguments, **options):
        give(session, [ours], "red")
        opened()  # a second server can start, too
        write(*arguments, **options)

    monkeypatch.setattr(result_folder, "write_result", meanwhile)
    vlssl.fit(session.project.folder, labels=[tmp_path / "more.csv"])
    assert set(session.subset("labelled", "red").ids) == set(ids_of(session, "red")[:3])


def test_copies_count_once_and_test_images_are_never_offered(opened, photos):
    pool = photos / "train/unlabelled"
    for name, original in enumerate(
        [min(pool.iterdir()), *(min(photos.glob(f"{s}/red/*")) for s in ("train", "test"))]
    ):
        shutil.copy(original, pool / f"copy{name}.png")
    session = opened(photos)
    assert (len(session.dataset), len(session.next()), session.status().labelled) == (21, 12, 9)
    assert opened(photos, max_pool=5).dataset.is_sampled.sum() <= 9 + 5


def test_a_file_that_changes_is_left_out_and_not_shown(opened):
    session = opened()
    Path(session.dataset.images.name(0)).write_bytes(Path(session.dataset.images.name(1)).read_bytes())
    session.start()
    session.wait()
    assert (session.status().fault, session.status().embedding, len(session.next())) == (None, None, 35)
    with pytest.raises(VlsslError, match="changed while in use"):
        session.dataset.picture(session.dataset.ids[0], "small")


def test_a_missing_encoder_stops_the_model_but_not_the_labels(opened, vit, tmp_path):
    (tmp_path / "encoder").mkdir()
    session = opened(start=True, encoders=[str(tmp_path / "encoder")], classes="red,green,blue")
    assert "encoder" in session.status().fault
    teach(session, 1)
    session.finish()
    session.wait()
    assert "encoder" in session.status().finish.fault
    shutil.copytree(vit, tmp_path / "encoder", dirs_exist_ok=True)
    session.start()
    session.wait()
    assert (session.status().fault, session.status().classes[0].guesses) == (None, 11)


def test_bad_starts_name_the_cure_and_leave_nothing(cli, opened, tmp_path):
    (tmp_path / "empty").mkdir()
    for arguments, message in [
        ([tmp_path / "loose"], "add -o FOLDER"),
        ([tmp_path / "absent", "-o", tmp_path / "run"], "nothing at"),
        ([tmp_path / "empty", "-o", tmp_path / "run"], "no images"),
        ([tmp_path / "loose", "-o", tmp_path / "run", "--prompt", "a photo"], "has no {}"),
    ]:
        with pytest.raises(VlsslError, match=message):
            cli("label", *arguments, "--port", 0)
        assert not (tmp_path / "run").exists()
    opened()
    with pytest.raises(VlsslError, match="Leave out -o"):
        cli("label", tmp_path / "run", "-o", tmp_path / "other", "--port", 0)
    (tmp_path / "loose").rename(tmp_path / "moved")
    with pytest.raises(VlsslError, match="--moved-to"):
        cli("label", tmp_path / "run", "--port", 0)
    assert len(opened(tmp_path / "moved").dataset) == 36


def test_needs_are_few_labels_and_then_poor_recall():
    counts = {"fine": (10, 8), "weak": (10, 7), "weaker": (4, 1), "one": (1, 0), "bare": (0, 0)}
    classes = [ClassCounts(name, labels, 0, labels, right) for name, (labels, right) in counts.items()]
    few = [
        ClassInNeed("bare", "no labels"),
        ClassInNeed("one", "has 1 label"),
        ClassInNeed("weaker", "1 of 4 right"),
    ]
    assert review.classes_in_need(classes, Accuracy(25, 24, 0.9, 0, 1)) == [
        *few,
        ClassInNeed("weak", "7 of 10 right"),
    ]
    assert review.classes_in_need(classes, Accuracy(25, 24, 0.6, 0, 1)) == few


def test_the_history_follows_an_undo_stays_short_and_opens_at_format_1(tmp_path):
    point = {"labels": 8, "tested": 8, "accuracy": 0.5, "low": 0.2, "high": 0.8}
    stored = {"format": 1, "history": [point | {"labels": n} for n in range(8, 208)], "checked": ["a" * 32]}
    (tmp_path / "labelling.json").write_text(json.dumps(stored))
    SessionNotes(tmp_path).add(Accuracy(**point | {"labels": 300}))
    assert [entry.labels for entry in SessionNotes(tmp_path).history] == [*range(8, 208, 2), 300]
    SessionNotes(tmp_path).add(Accuracy(**point | {"labels": 10, "accuracy": 0.75}))
    assert [(entry.labels, entry.accuracy) for entry in SessionNotes(tmp_path).history] == [
        (8, 0.5),
        (10, 0.75),
    ]
    assert SessionNotes(tmp_path).checked == {"a" * 32}


def test_a_worker_runs_once_more_for_all_that_came_meanwhile():
    started, gate, runs = threading.Event(), threading.Event(), []
    worker = Worker(lambda: (started.set(), gate.wait(), runs.append(1)))
    worker.wake()
    started.wait()
    for _ in range(5):
        worker.wake()
    gate.set()
    worker.wait()
    assert len(runs) == 2


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux gives a thread its own priority")
def test_a_worker_keeps_its_own_priority_whoever_wakes_it():
    seen, usual = [], os.nice(0)
    urgent = Worker(lambda: seen.append(os.nice(0)))
    idle = Worker(lambda: (seen.append(os.nice(0)), urgent.wake()), nice=5)
    idle.wake()
    assert idle.wait() and urgent.wait()
    assert [*seen, os.nice(0)] == [min(usual + 5, 19), usual, usual]


def test_the_guesses_come_from_the_baseline_that_the_estimate_is_about(opened, monkeypatch):
    monkeypatch.setattr("vlssl.evaluation.cross_validation.HeldOutPredictions.lead", lambda *_: 9.0)
    # Only the semi-supervised guesses are wrong, so any that were shown would be noticed.
    approximate = single_label.approximate
    monkeypatch.setattr(single_label, "approximate", lambda *a, **k: approximate(*a, **k)[:, [1, 2, 0]])
    session = opened(start=True, classes=CLASSES)
    teach(session, 3)
    cards = session.next()
    assert session.status().estimate.accuracy == 1
    assert cards and all(card.guesses[0].name == colour_of(card.file) for card in cards)
