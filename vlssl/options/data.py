"""The options that say how to read the data."""

from typing import Any, Self

from pydantic import field_validator, model_validator

from vlssl.options.base import Options, option
from vlssl.runtime.errors import VlsslError

NO_GROUPS = "none"  # as `group_column`, this turns off the groups that would be recognised
DATA_SECTION = "Data"
ENCODING_HELP = "The encoding of your tables and of the names in a zip, if it is not UTF-8, such as gbk."
PATH_COLUMN_HELP = "The column of a table that names the images."
LABEL_COLUMN_HELP = "The column of a table that holds the labels."


def model_images_option() -> Any:
    """--data, for a command that opens a model together with the images that it learnt from."""
    return option(None, "The model's images, if they have moved since it was made.", value_name="SOURCE")


class DataOptions(Options):
    """Everything about the data except its main source.

    `unlabelled`, `val`, `test` and each of `labels` take whatever the main source can be: a path, the name
    of a data set, or images that Python holds.
    """

    classes: Any = option(
        None,
        "The class names, separated by commas, or a file of names with optional descriptions.",
        section=DATA_SECTION,
        may_be_path=True,
    )
    unlabelled: Any = option(
        None,
        "More images, which are used without labels.",
        section=DATA_SECTION,
        value_name="SOURCE",
        may_be_path=True,
        holds_images=True,
    )
    val: Any = option(
        None,
        "Labelled validation images, in place of any that the source has.",
        section=DATA_SECTION,
        value_name="SOURCE",
        may_be_path=True,
        holds_images=True,
    )
    test: Any = option(
        None,
        "Labelled images that only measure the model. Without any, the accuracy is cross-validated.",
        section=DATA_SECTION,
        value_name="SOURCE",
        may_be_path=True,
        holds_images=True,
    )
    labels: Any = option(
        (),
        "More labels: a table, class folders or a Label Studio export. A later one corrects an earlier one.",
        section=DATA_SECTION,
        value_name="SOURCE",
        remembered=False,  # a project keeps the labels themselves, in its log
    )
    path_column: str | None = option(None, PATH_COLUMN_HELP, section=DATA_SECTION, selects_labels=True)
    label_column: str | None = option(None, LABEL_COLUMN_HELP, section=DATA_SECTION, selects_labels=True)
    group_column: str | None = option(
        None,
        "The column of a table that names groups, such as patients, whose images must stay on one side of "
        f"a split. The usual headings are recognised. Give '{NO_GROUPS}' to use no groups.",
        section=DATA_SECTION,
    )
    group_level: int | None = option(
        None,
        "The folder that names an image's group: 1 is the folder that holds it, and 2 the one above.",
        section=DATA_SECTION,
        value_name="N",
    )
    multi_label: bool = option(
        False, "Let an image have several classes, or none.", section=DATA_SECTION, selects_labels=True
    )
    train_split: str | None = option(
        None,
        "The split of the source to train on. Join several with +.",
        section=DATA_SECTION,
        selects_labels=True,
    )
    test_split: str | None = option(
        None, "The split of the source to test on.", section=DATA_SECTION, selects_labels=True
    )
    encoding: str | None = option(
        None, ENCODING_HELP, section=DATA_SECTION, value_name="NAME", selects_labels=True
    )
    utf8_first: bool = option(
        False,
        "Try each file as UTF-8, and only then as `encoding` or in a western code page. Releases 0.1 and 0.2 "
        "did so, and their projects and runs may mix encodings.",
        hidden=True,
    )
    scale_each_array: bool = option(
        False,
        "Accept arrays whose values suggest different scales, as the runs of releases 0.1 and 0.2 did.",
        hidden=True,
    )
    add_unlisted_labels: bool = option(
        False,
        "Make classes of a table's labels that `classes` omits, as the projects of releases 0.1 and 0.2 did.",
        hidden=True,
    )
    allow_many_classes: bool = option(
        False,
        "Ignore the limit on classes, which the projects and models of releases 0.1 and 0.2 may exceed.",
        hidden=True,
    )
    accept_guesses: bool = option(
        False,
        "Take vlssl's guesses as labels, in a table of predictions or a folder of sorted copies, even "
        "where nobody has confirmed them.",
        section=DATA_SECTION,
        selects_labels=True,
    )

    @field_validator("group_level", mode="before")
    @classmethod
    def _check_group_level(cls, level: Any) -> Any:
        if level is not None and (type(level) is not int or level < 1):
            raise VlsslError(
                f"--group-level cannot be {level!r}. Give 1 for the folder that holds an image, "
                "2 for the one above that, and so on."
            )
        return level

    @model_validator(mode="after")
    def _check_one_kind_of_groups(self) -> Self:
        if self.group_column is not None and self.group_level is not None:
            raise VlsslError("Groups come from --group-column or from --group-level. Give only one of them.")
        return self
