"""The options that say how to read the data. This module imports nothing heavy, so `--help` can use it."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from vlssl.runtime.errors import VlsslError, did_you_mean

NO_GROUPS = "none"  # as `group_column`, this turns off the groups that would be recognised


class DataOptions(BaseModel):
    """Everything about the data except its main source. `model_fields_set` tells which were given.

    `unlabelled`, `val`, `test` and each of `labels` take whatever the main source can be: a path, the name
    of a data set, or images that Python holds.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    classes: Any = Field(default=None, description="The class names between commas, or a file of names.")
    unlabelled: Any = Field(default=None, description="More images, to be used without labels.")
    val: Any = Field(default=None, description="Labelled validation images, in place of the source's.")
    test: Any = Field(default=None, description="Labelled images that only measure the model.")
    labels: Any = Field(
        default=(), description="More labels, in a table or in class folders. Later ones correct earlier."
    )
    path_column: str | None = Field(default=None, description="The table's column of paths.")
    label_column: str | None = Field(default=None, description="The table's column of labels.")
    group_column: str | None = Field(
        default=None,
        description="The table's column of groups, such as patients, whose images belong together. "
        f"Usual names are recognised; '{NO_GROUPS}' uses no groups.",
    )
    group_level: int | None = Field(
        default=None,
        description="The folder that is an image's group: 1 is the one that holds it, 2 the one above.",
    )
    multi_label: bool = Field(default=False, description="An image may have several classes, or none.")
    train_split: str | None = Field(
        default=None, description="The source's split to train on. Join several with +."
    )
    test_split: str | None = Field(default=None, description="The source's split to test on.")
    encoding: str | None = Field(
        default=None, description="The encoding of tables and of names in a zip, if not UTF-8, such as gbk."
    )
    accept_guesses: bool = Field(
        default=False, description="Also take as labels the guesses of vlssl's that nobody has confirmed."
    )

    @classmethod
    def of(cls, **given: Any) -> Self:
        """Build the options, and raise a `VlsslError` that names the option if one is wrong."""
        for name in given:
            if name not in cls.model_fields:
                raise VlsslError(f"There is no option {name!r}. {did_you_mean(name, cls.model_fields)}")
        try:
            return cls(**given)
        except ValidationError as error:
            fault = error.errors()[0]
            raise VlsslError(f"{fault['loc'][0]} cannot be {fault['input']!r}. {fault['msg']}.") from error

    def given(self) -> dict[str, Any]:
        """The options that were given, even if at their defaults."""
        return {name: value for name, value in self if name in self.model_fields_set}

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
