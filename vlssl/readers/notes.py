"""Notes that tell the user how their data was read. Code may ask for a note's topic, but not its words."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple


class Topic(Enum):
    FILES = auto()  # files, sheets and columns that were not used
    FOLDER_CLASSES = auto()  # how folders became classes, which is void if a table gives the labels instead
    CLASSES = auto()
    LABELS = auto()
    GUESSES = auto()  # a model's guesses that were not taken as labels
    SPLITS = auto()
    GROUPS = auto()


class Note(NamedTuple):
    topic: Topic
    text: str


class Notes(list[Note]):
    """Notes in the order in which they arose."""

    def add(self, topic: Topic, text: str) -> None:
        self.append(Note(topic, text))

    def plus(self, others: Iterable[Note]) -> "Notes":
        return Notes([*self, *others])

    def has(self, topic: Topic) -> bool:
        return any(note.topic is topic for note in self)

    def without(self, topic: Topic) -> "Notes":
        return Notes(note for note in self if note.topic is not topic)

    def texts(self) -> list[str]:
        """What the user reads, with each note once."""
        return list(dict.fromkeys(note.text for note in self))
