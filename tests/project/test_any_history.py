"""Whatever people do to a project, in any order, each picture has the label that a plain dict gives it."""

import shutil
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule
from labelling import edit_tags, move, table
from PIL import Image

from vlssl import VlsslError
from vlssl.data.images import digest
from vlssl.project.project import Project
from vlssl.project.state import Answer
from vlssl.storage.csv_files import write_csv

NAMES = st.sampled_from(["cat", "dog", "owl", "eel"])
FOLDERS = st.sampled_from(["cat", "dog", "unlabelled"])
TABS = st.sampled_from([0, 1])
CHOICE = st.integers(0, 5)  # of whatever there is to choose from


def choose(items, choice):
    items = list(items)
    return items[choice % len(items)]


@dataclass
class Act:
    picture: int
    label: str | None
    time: datetime
    name: str  # of its batch or its file


class Labelling(RuleBasedStateMachine):
    """A picture is a number, which is also its colour. `acts` has what people said of each, in any order."""

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        self.photos, self.numbers = self.root / "photos", count()
        self.acts, self.paths, self.absent = {}, {}, {}
        self.waiting, self.batches, self.files = [], [], []
        self.folder_classes = {"cat": "cat", "dog": "dog", "unlabelled": None}
        # These two are never touched, so that each folder always has an image.
        self.anchors = [self.new_picture(self.photos / name / "anchor.png") for name in ("cat", "dog")]
        for folder in ("cat", "unlabelled"):
            self.new_picture(self.photos / folder / f"{folder}-image.png")
        Project.create(self.root / "run", self.photos)
        self.reload_tabs()

    def teardown(self):
        shutil.rmtree(self.root)

    def new_picture(self, path):
        picture = next(self.numbers)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), (picture % 256, picture // 256, 0)).save(path)
        self.acts[picture], self.paths[picture] = [], path
        return picture

    def reload_tabs(self):
        self.tabs = [Project(self.root / "run"), Project(self.root / "run")]

    def movable(self):
        return [picture for picture in self.paths if picture not in self.anchors]

    def expected(self, picture):
        if self.acts[picture]:
            return max(self.acts[picture], key=lambda act: act.time).label
        return self.folder_classes[self.paths[picture].parent.name] if picture in self.paths else None

    def new_act(self, choice, class_choice, name=None):
        label = choose(Project(self.root / "run").read(allow_no_classes=True).classes, class_choice)
        picture = choose(self.movable(), choice)
        return Act(picture, label, datetime.now(UTC), name or f"batch-{next(self.numbers)}")

    def as_answer(self, act):
        path = self.paths[act.picture]
        return Answer(digest(path), str(path), "label" if act.label else "clear", act.label)

    @precondition(movable)
    @rule(tab=TABS, choice=CHOICE, class_choice=CHOICE, clears=st.booleans())
    def answer(self, tab, choice, class_choice, clears):
        act = self.new_act(choice, class_choice)
        act.label = None if clears and not class_choice else act.label
        self.tabs[tab].record([self.as_answer(act)], act.name)
        self.acts[act.picture].append(act)
        self.batches.append(act.name)

    @precondition(movable)
    @rule(choice=CHOICE, class_choice=CHOICE)
    def answer_offline(self, choice, class_choice):
        act = self.new_act(choice, class_choice)
        self.tabs[0].record([Answer(self.as_answer(act).digest, "", "skip")])  # so the log knows the picture
        self.waiting.append((act, self.as_answer(act)))

    @precondition(lambda self: self.waiting)
    @rule(tab=TABS, choice=CHOICE)
    def deliver(self, tab, choice):
        act, answer = self.waiting.pop(choice % len(self.waiting))
        self.tabs[tab].record([answer], act.name, act.time)
        self.acts[act.picture].append(act)
        self.batches.append(act.name)

    @precondition(movable)
    @rule(tab=TABS, choice=CHOICE)
    def skip(self, tab, choice):
        path = self.paths[choose(self.movable(), choice)]
        self.tabs[tab].record([Answer(digest(path), str(path), "skip")])

    @precondition(lambda self: self.batches)
    @rule(tab=TABS, choice=CHOICE)
    def undo(self, tab, choice):
        batch = choose(self.batches, choice)
        self.tabs[tab].undo(batch)
        self.take_back(batch)

    def take_back(self, name):
        self.acts = {picture: [a for a in acts if a.name != name] for picture, acts in self.acts.items()}

    @rule(tab=TABS, name=NAMES)
    def add_class(self, tab, name):
        self.tabs[tab].add_classes([name])
        assert name in self.tabs[1 - tab].classes()

    @rule(tab=TABS, choice=CHOICE, new=NAMES)
    def rename_or_merge(self, tab, choice, new):
        classes = self.tabs[tab].classes()
        old = choose(classes, choice)
        (self.tabs[tab].merge_classes if new in classes else self.tabs[tab].rename_class)(old, new)
        for act in [*(act for acts in self.acts.values() for act in acts), *(a for a, _ in self.waiting)]:
            act.label = new if act.label == old else act.label
        self.folder_classes = {f: new if name == old else name for f, name in self.folder_classes.items()}

    @rule(tab=TABS, choice=CHOICE)
    def remove_class(self, tab, choice):
        name = choose(self.tabs[tab].classes(), choice)
        if name in map(self.expected, self.acts):
            with pytest.raises(VlsslError, match="Merge it"):
                self.tabs[tab].remove_class(name)
        else:
            self.tabs[tab].remove_class(name)
            assert name not in self.tabs[1 - tab].classes()

    @precondition(movable)
    @rule(choice=CHOICE, class_choice=CHOICE)
    def give_a_file(self, choice, class_choice):
        act = self.new_act(choice, class_choice, f"round-{next(self.numbers)}/labels.csv")
        self.files.append((act.name, act.picture, act.label))
        self.give(*self.files[-1])
        self.acts[act.picture].append(act)

    def give(self, name, picture, label):
        """All the files have one base name. Each is emptied afterwards, since it must not be needed again."""
        (self.root / name).parent.mkdir(exist_ok=True)
        file = table(self.root / name, **{label: self.paths[picture]})
        Project.create(self.root / "run", self.photos, labels=file)
        file.write_text("")

    @precondition(lambda self: self.files)
    @rule(choice=CHOICE)
    def give_a_file_again(self, choice):
        name, picture, label = choose(self.files, choice)
        if picture in self.paths:
            self.give(name, picture, label)

    @precondition(lambda self: self.files)
    @rule(choice=CHOICE)
    def forget_a_file(self, choice):
        name, _, _ = self.files.pop(choice % len(self.files))
        Project.create(self.root / "run", self.photos, forget=self.root / name)
        self.take_back(name)

    @precondition(movable)
    @rule(choice=CHOICE, folder=FOLDERS)
    def move_to_a_folder(self, choice, folder):
        """The open tabs know nothing of it."""
        picture = choose(self.movable(), choice)
        is_another_class = self.folder_classes[folder] not in (None, self.expected(picture))
        if is_another_class and folder != self.paths[picture].parent.name:
            self.acts[picture] = []
        self.paths[picture] = move(self.paths[picture], self.photos / folder)
        Project.create(self.root / "run", self.photos)

    @precondition(movable)
    @rule(choice=CHOICE, renames=st.booleans())
    def edit_its_tags(self, choice, renames):
        picture, text = choose(self.movable(), choice), f"edit-{next(self.numbers)}"
        edit_tags(self.paths[picture], text)
        if renames:
            self.paths[picture] = self.paths[picture].rename(self.paths[picture].with_stem(text))
        self.reload_tabs()

    @precondition(movable)
    @rule(choice=CHOICE, is_replaced=st.booleans())
    def take_away(self, choice, is_replaced):
        picture = choose(self.movable(), choice)
        path = self.paths.pop(picture)
        self.absent[picture] = path.rename(self.root / f"away-{picture}.png"), path.parent
        if is_replaced:
            self.new_picture(path)
        self.reload_tabs()

    @precondition(lambda self: self.absent)
    @rule(choice=CHOICE)
    def bring_back(self, choice):
        picture = choose(self.absent, choice)
        away, folder = self.absent.pop(picture)
        self.paths[picture] = away.rename(folder / f"back-{next(self.numbers)}.png")
        self.reload_tabs()

    @invariant()
    def each_picture_has_its_last_label(self):
        data = Project(self.root / "run").read(allow_no_classes=True)
        labels = [data.classes[number] if number >= 0 else None for number in data.train.labels]
        found = {Path(data.train.name(index)): label for index, label in enumerate(labels)}
        assert found == {path: self.expected(picture) for picture, path in self.paths.items()}


class LabellingATable(RuleBasedStateMachine):
    """The source is a table with two columns of labels, and the project reads one or the other."""

    COLUMNS = st.sampled_from(["fine", "coarse"])
    ROWS = st.integers(2, 4)  # the first two rows are never touched, so that each column has both classes
    LABELS = st.sampled_from(["cat", "dog"])

    def __init__(self):
        super().__init__()
        self.root = Path(tempfile.mkdtemp())
        (self.root / "photos").mkdir()
        self.paths = [self.root / "photos" / f"{row}.png" for row in range(5)]
        for row, path in enumerate(self.paths):
            Image.new("RGB", (4, 4), (row, 0, 0)).save(path)
        self.cells = {"fine": ["cat", "dog", "cat", "dog", ""], "coarse": ["dog", "cat", "dog", "", "cat"]}
        self.column, self.answers = "fine", {}
        self.write_table()
        self.tab = Project.create(self.root / "run", self.root / "photos/t.csv", label_column=self.column)
        self.tab.add_classes(["owl"])

    def teardown(self):
        shutil.rmtree(self.root)

    def write_table(self):
        rows = zip(self.paths, *self.cells.values(), strict=True)
        write_csv(self.root / "photos/t.csv", ["path", *self.cells], rows)

    @rule(row=ROWS, label=LABELS | st.just("owl"))
    def answer(self, row, label):
        """The tab may have read the table under other options."""
        self.tab.record([Answer(digest(self.paths[row]), str(self.paths[row]), "label", label)])
        self.answers[row] = label

    @rule(column=COLUMNS, encoding=st.sampled_from([None, "gbk"]), accept_guesses=st.booleans())
    def change_the_reading_options(self, column, encoding, accept_guesses):
        self.column = column
        options = {"label_column": column, "encoding": encoding, "accept_guesses": accept_guesses}
        Project.create(self.root / "run", self.root / "run", **options)

    @rule(column=COLUMNS, row=ROWS, label=LABELS)
    def edit_a_cell(self, column, row, label):
        Project.create(self.root / "run", self.root / "run")
        if column == self.column and label not in (self.cells[column][row], self.answers.get(row)):
            self.answers.pop(row, None)
        self.cells[column][row] = label
        self.write_table()
        self.tab = Project.create(self.root / "run", self.root / "run")

    @invariant()
    def each_picture_has_its_last_label(self):
        data = self.tab.read()
        found = [data.classes[number] if number >= 0 else "" for number in data.train.labels]
        assert found == [self.answers.get(row, cell) for row, cell in enumerate(self.cells[self.column])]


TestLabellingATable = LabellingATable.TestCase
TestLabelling = Labelling.TestCase
TestLabelling.settings = TestLabellingATable.settings = settings(
    max_examples=15,
    stateful_step_count=30,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
