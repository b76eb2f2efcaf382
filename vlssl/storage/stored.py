"""The base of typed results that are kept as JSON."""

import json
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from vlssl.runtime.errors import VlsslError
from vlssl.storage.files import read_json


class Stored(BaseModel, extra="allow"):
    """Keys that this release does not know are kept, and fields that were never set are not written."""

    @classmethod
    def read(cls, path: Path, newest: int, what: str = "what vlssl wrote. Restore it from a copy") -> Self:
        """Read a file of format `newest` or older. A file of another shape is said not to be `what`."""
        try:
            return cls.model_validate(read_json(path, newest))
        except ValidationError as error:
            fault = error.errors()[0]
            place = ".".join(map(str, fault["loc"])) or "the whole"
            raise VlsslError(f"{path} is not {what}. At {place}: {fault['msg']}.") from error

    def as_json(self) -> dict[str, Any]:
        return json.loads(json.dumps(self.model_dump(exclude_unset=True)))
