"""The one path matcher: from the way a table spells an image to that image.

Tables come from other folders, computers and tools, so a path may have lost its suffix or its folders, or
may start somewhere else. A path that leads to a file means that file. Any other is matched by its file
name, and among namesakes the table's other rows decide.
"""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from vlssl.data.collection import ImageSet, counted, some
from vlssl.data.images import UnreadableImage, digest, has_image_suffix
from vlssl.readers.common.sources import is_frame
from vlssl.readers.common.split_names import HELD_OUT, mentioned_role
from vlssl.readers.common.walking import Listing, images_under
from vlssl.readers.tables.table import Row, Table
from vlssl.runtime.errors import VlsslError

Steps = tuple[str, ...]  # the names in a path, from the top down

# A table in such a folder describes the images beside that folder.
_TABLE_FOLDERS = ("annotations", "annotation", "labels", "lists", "meta", "metadata", "splits")
_ABSOLUTE = re.compile(r"[/\\~]|[A-Za-z][\w+.-]*:[/\\]")  # also with a drive or a scheme
_WEB_ADDRESS = re.compile(r"https?://", re.IGNORECASE)
_ROWS_IN_A_MESSAGE = 5

# Label Studio stores an upload under eight hex digits and a name without spaces or punctuation.
# It cuts a long name short, and adds seven random characters.
_UPLOAD = re.compile(r"(?:/data/|/storage-data/uploaded/\?filepath=)upload/\d+/([^/]+)$")
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_SHORTENED_UPLOAD = re.compile(r"(.{60,})_[A-Za-z0-9]{7}")


def steps(path: str) -> Steps:
    text = unicodedata.normalize("NFC", path.replace("\\", "/"))
    return tuple(step for step in text.split("/") if step not in ("", ".")) or ("",)


def shared_folder(names: Iterable[str]) -> str:
    """The deepest folder that holds all the files among these images, or nothing if none is a file."""
    folders = [folder for folder in set(map(os.path.dirname, names)) if os.path.isabs(folder)]
    with suppress(ValueError):  # no folders, or folders on several drives
        return os.path.commonpath(folders)
    return ""


def stem(name: str) -> str:
    """A name without its suffix, if that is an image's."""
    return name.rpartition(".")[0] if has_image_suffix(name) else name


class _Style(Enum):
    """Rows that spell their paths in one style are evidence for each other."""

    BARE_NAME = auto()
    RELATIVE = auto()
    ABSOLUTE = auto()
    UPLOAD = auto()


class _Reference(NamedTuple):
    path: str  # the part of the user's path that the cell holds
    style: _Style
    stored_name: str | None = None  # for an upload, the name of Label Studio's copy


def _parse(cell: str) -> _Reference:
    if "upload" in cell and (upload := _UPLOAD.search(unquote(cell))):
        return _Reference(_UPLOAD_PREFIX.sub("", upload[1]), _Style.UPLOAD, upload[1])
    if "/data/local-files/?" in cell:
        query = cell.partition("?")[2].replace("+", "%2B")
        cell = parse_qs(query).get("d", [cell])[0]
    if _ABSOLUTE.match(cell):
        return _Reference(cell, _Style.ABSOLUTE)
    return _Reference(cell, _Style.RELATIVE if "/" in cell or "\\" in cell else _Style.BARE_NAME)


class _Move(NamedTuple):
    """A guess that the start of a table's path stands for a folder here."""

    written: Steps
    actual: Steps


class _Candidates:
    """Images by the stems of their names. Folders inside `top` can tell an image's split."""

    def __init__(self, names: Iterable[str], top: Steps) -> None:
        self.top = top
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for name in names:
            self._by_stem[stem(unicodedata.normalize("NFC", os.path.basename(name)))].append(name)

    @cached_property
    def _by_upload_stem(self) -> dict[str, list[str]]:
        index: dict[str, list[str]] = defaultdict(list)
        for name_stem, names in self._by_stem.items():
            index[_as_uploaded(name_stem)] += names
        return index

    def with_stem(self, reference: _Reference) -> list[str]:
        wanted = stem(steps(reference.path)[-1])
        if reference.stored_name is None:
            return self._by_stem.get(wanted, [])
        names = self._by_stem.get(stem(reference.stored_name)) or self._by_upload_stem.get(
            _as_uploaded(wanted)
        )
        if not names and (shortened := _SHORTENED_UPLOAD.fullmatch(wanted)):
            longer = [key for key in self._by_upload_stem if key.startswith(shortened[1])]
            names = [name for key in longer for name in self._by_upload_stem[key]]
        return names or []

    def namesakes(self, reference: _Reference) -> dict[str, _Move]:
        """Each image with this file name, and the move that would lead to it."""
        *folders, file_name = steps(reference.path)
        suffix = file_name.removeprefix(stem(file_name)).lower()
        moves = {}
        for name in self.with_stem(reference):
            if not name.lower().endswith(suffix):
                continue
            written, actual = tuple(folders), steps(name)[:-1]
            while written and actual and written[-1] == actual[-1]:
                written, actual = written[:-1], actual[:-1]
            moves[name] = _Move(written, actual)
        return moves

    def role(self, move: _Move) -> str | None:
        """The split that the move's folder belongs to, if its path tells."""
        return next(filter(None, map(mentioned_role, move.actual[len(self.top) :])), None)


def _as_uploaded(name: str) -> str:
    return re.sub(r"[^-\w.]", "", name.strip().replace(" ", "_"))


@dataclass
class Matches:
    """The images that a table's rows mean.

    Attributes:
        files: For each row its image's name, or where the file should have been.
        missing: The positions of the rows whose image was not found.
        ambiguous: For each position whose row fits several different images, those images.
    """

    files: list[str]
    missing: set[int] = field(default_factory=set)
    ambiguous: dict[int, list[str]] = field(default_factory=dict)

    def is_found(self, position: int) -> bool:
        return position not in self.missing and position not in self.ambiguous


class PathMatcher:
    """Finds the images that one table names. It lists the images on disk only if a path leads nowhere.

    Args:
        table: The table's file, or a DataFrame, whose paths start at the working folder.
        listing: The files around the table, if they have been listed already.
        known: Images that have been read already. They are searched before the table's folder.
        search_folder: False to search among the `known` images only.
    """

    def __init__(
        self,
        table: Any,
        *,
        listing: Listing | None = None,
        known: ImageSet | None = None,
        search_folder: bool = True,
    ) -> None:
        self.folder = os.getcwd() if is_frame(table) else os.path.abspath(Path(table).parent)
        is_beside_images = os.path.basename(self.folder).lower() in _TABLE_FOLDERS
        self._root = os.path.dirname(self.folder) if is_beside_images else self.folder
        self._listing, self._known_images, self._search_folder = listing, known, search_folder

    @cached_property
    def _nearby(self) -> _Candidates:
        files: Iterable[str] = ()
        if self._search_folder:
            files = self._listing.images_within(self._root) if self._listing else images_under(self._root, [])
        return _Candidates(files, steps(self._root))

    @cached_property
    def known_indices(self) -> dict[str, int]:
        """The index of each known image, by its name."""
        images = self._known_images
        return {images.name(index): index for index in range(len(images))} if images else {}

    @cached_property
    def _known(self) -> _Candidates:
        top = shared_folder(self.known_indices)
        return _Candidates(self.known_indices, steps(top) if top else ())

    def is_image_id(self, cell: str) -> bool:
        """Whether any image has this cell's file name, with any suffix."""
        reference = _parse(cell)
        return bool(cell and (self._known.with_stem(reference) or self._nearby.with_stem(reference)))

    def exists(self, reference: str) -> bool:
        return os.path.isfile(self.direct(reference))

    def direct(self, reference: str) -> str:
        """The file at this path, or where it should have been."""
        local = os.path.expanduser(_parse(reference).path.replace("\\", "/"))
        # The working folder comes second, because vlssl's predictions name files as the user typed them.
        for base in (self.folder, os.getcwd()):
            for spelling in dict.fromkeys([reference, local]):
                if os.path.lexists(file := _join(base, spelling)):
                    return file
            if not local.isascii() and os.path.lexists(file := _join_in_any_unicode_form(base, local)):
                return file
        return _join(self.folder, local)

    def match(self, references: Sequence[str], splits: Sequence[str | None] | None = None) -> Matches:
        """Find the image of each reference. `splits` gives each row's split, where that is known."""
        matches = Matches([self.direct(reference) for reference in references])
        direct_styles: Counter[_Style] = Counter()
        lost = {}
        for position, (reference, file) in enumerate(zip(references, matches.files, strict=True)):
            if os.path.isfile(file) or os.path.islink(file):
                direct_styles[_parse(reference).style] += 1
            elif reference in self.known_indices:  # such as `train/12`, which has no file
                matches.files[position] = reference
            else:
                lost[position] = _parse(reference)
        splits = splits or [None] * len(references)
        if lost and self.known_indices:
            # The known images may lie in many folders, so one bare name says nothing about the next.
            relative = Counter({_Style.RELATIVE: direct_styles[_Style.RELATIVE]})
            lost = self._match_by_name(lost, self._known, splits, relative, matches)
        if lost:
            lost = self._match_by_name(lost, self._nearby, splits, direct_styles, matches)
        matches.missing = set(lost)
        return matches

    def locate(self, table: Table) -> Matches:
        """Match every row of a table that is a source of images. An ambiguous row is an error."""
        default_split = table.split_in_name or "train"
        references = [row.reference for row in table.rows]
        matches = self.match(references, [row.split or default_split for row in table.rows])
        for position, rivals in matches.ambiguous.items():
            raise ambiguous_row(table.name, table.rows[position], rivals)
        return matches

    def require_files(self, table: Table, matches: Matches) -> None:
        if matches.missing:
            raise self.missing_rows(
                table.name, [table.rows[position] for position in sorted(matches.missing)]
            )

    def missing_rows(self, table_name: str, rows: Sequence[Row]) -> VlsslError:
        if all(_is_on_the_web(row.reference) for row in rows):
            return VlsslError(
                f"{table_name} names {counted(len(rows), 'image')} by web address, such as "
                f"{rows[0].reference:.300} in row {rows[0].number}. vlssl reads only local files, so "
                "download the images first, and put their paths in the table."
            )
        shown = rows[:_ROWS_IN_A_MESSAGE]
        places = [f"row {row.number} ({self.direct(row.reference):.300})" for row in shown]
        more = f" and {len(rows) - len(shown):,} more" if len(rows) > len(shown) else ""
        return VlsslError(
            f"{table_name} names {counted(len(rows), 'image')} that cannot be found: "
            f"{', '.join(places)}{more}. Correct or remove those rows. Paths start at the table's folder."
        )

    def _match_by_name(
        self,
        lost: dict[int, _Reference],
        candidates: _Candidates,
        splits: Sequence[str | None],
        direct_styles: Counter[_Style],
        matches: Matches,
    ) -> dict[int, _Reference]:
        """Enter in `matches` the `lost` rows that fit any of the `candidates`, and return the others."""
        choices = {}
        for position, reference in lost.items():
            choices[position] = _plausible(
                candidates.namesakes(reference), reference, matches.files[position]
            )
        choices = _in_own_split(choices, splits, candidates.role)
        ballot = _Ballot(_Move((), steps(self._root)), direct_styles)
        for position, moves in choices.items():
            ballot.add(lost[position].style, moves.values())

        still_lost = {}
        for position, reference in lost.items():
            winners = ballot.winners(reference, choices[position])
            if not winners:
                still_lost[position] = reference
            elif len(winners) == 1 or len(set(map(self._content, winners))) == 1:
                matches.files[position] = winners[0]
            else:
                matches.ambiguous[position] = winners
        return still_lost

    def _content(self, name: str) -> str:
        """Equal for two copies of one picture."""
        with suppress(UnreadableImage):
            if self._known_images and name in self.known_indices:
                return self._known_images.digest(self.known_indices[name])
            return digest(name)
        return name


def ambiguous_row(table_name: str, row: Row, rivals: list[str]) -> VlsslError:
    return VlsslError(
        f"{table_name}, row {row.number}: {row.reference} could be any of {some(rivals)}. "
        "Give more of its path."
    )


def _is_on_the_web(reference: str) -> bool:
    if not _WEB_ADDRESS.match(reference) or _parse(reference).path != reference:
        return False
    with suppress(ValueError):
        return bool(urlsplit(reference).hostname)
    return False


def _plausible(moves: dict[str, _Move], reference: _Reference, expected_file: str) -> dict[str, _Move]:
    """If the row's folder is still there, a namesake in another folder is another image."""
    folder = os.path.dirname(expected_file)
    if reference.style not in (_Style.RELATIVE, _Style.ABSOLUTE) or not moves or not os.path.isdir(folder):
        return moves
    inside = os.path.join(folder, "")
    return {name: move for name, move in moves.items() if not move.written or name.startswith(inside)}


def _in_own_split(
    choices: dict[int, dict[str, _Move]], splits: Sequence[str | None], role: Callable[[_Move], str | None]
) -> dict[int, dict[str, _Move]]:
    """If a split has a folder, its rows never mean an image in the folder of another split.

    A row of no stated split prefers any image that is not held out.
    """
    roles = {move: role(move) for moves in choices.values() for move in moves.values()}
    with_folder = set()
    for position, moves in choices.items():
        if any(roles[move] == splits[position] for move in moves.values()):
            with_folder.add(splits[position])
    narrowed = {}
    for position, moves in choices.items():
        split = splits[position]
        if split is None:
            moves = {name: move for name, move in moves.items() if roles[move] not in HELD_OUT} or moves
        elif split in with_folder:
            moves = {name: move for name, move in moves.items() if roles[move] in (None, split)}
        narrowed[position] = moves
    return narrowed


_Rank = tuple[int, int, bool]


class _Ballot:
    """Each row votes for every move that would explain it. Rows that led straight to a file vote to stay."""

    def __init__(self, stay: _Move, direct_styles: Counter[_Style]) -> None:
        self._stay = stay
        self._votes: Counter[_Move] = Counter()
        self._moves_by_style: dict[_Style, set[_Move]] = defaultdict(set)
        for style in (_Style.BARE_NAME, _Style.RELATIVE):
            if direct_styles[style]:
                self._votes[stay] += direct_styles[style]
                self._moves_by_style[style].add(stay)

    def add(self, style: _Style, moves: Iterable[_Move]) -> None:
        distinct = set(moves)
        self._votes.update(distinct)
        if style in (_Style.RELATIVE, _Style.ABSOLUTE):  # bare names may well lie in many folders
            self._moves_by_style[style] |= distinct

    def _rank(self, move: _Move) -> _Rank:
        """More votes win, and then the move that explains more of the path."""
        return self._votes[move], -len(move.written), move == self._stay

    @cached_property
    def _leaders(self) -> dict[tuple[_Style, Steps], _Rank]:
        """The best rank for each start of a path."""
        leaders = {}
        for style, moves in self._moves_by_style.items():
            for move in sorted(moves, key=self._rank):
                leaders[style, move.written] = self._rank(move)
        return leaders

    def winners(self, reference: _Reference, moves: dict[str, _Move]) -> list[str]:
        """The likeliest images for one row. None, if other rows show that its path means another folder."""
        ranks = {name: self._rank(move) for name, move in moves.items()}
        path = steps(reference.path)
        starts = [(reference.style, path[:length]) for length in range(len(path))]
        to_beat = [self._leaders[start] for start in starts if start in self._leaders]
        best = max([*ranks.values(), *to_beat], default=None)
        return [name for name, rank in ranks.items() if rank == best]


def _join(base: str, path: str) -> str:
    return os.path.normpath(os.path.join(base, os.fsdecode(path.encode(errors="surrogateescape"))))


def _join_in_any_unicode_form(base: str, path: str) -> str:
    """Accents may be composed in one folder's name and decomposed in the next."""
    for step in Path(path).parts:
        forms = [_join(base, unicodedata.normalize(form, step)) for form in ("NFC", "NFD")]
        base = next(filter(os.path.lexists, forms), forms[0])
    return base
