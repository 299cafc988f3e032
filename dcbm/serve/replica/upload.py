"""An image or a vector as it arrived. Base64 is decoded only on reading, which happens off the event loop."""

import base64
import re
from dataclasses import dataclass, field
from typing import Self

from dcbm.answers import Inputs
from dcbm.common.arrays import array_file
from dcbm.errors import DCBMError

_DATA_URI = re.compile(rb"data:[\w/+.;=-]{0,100};base64,")


@dataclass(frozen=True)
class Upload:
    content: bytes
    filename: str | None = None
    is_base64: bool = False
    inputs: Inputs = field(default_factory=dict, repr=False)  # as they were sent with it

    @classmethod
    def of(cls, given: str | list[float]) -> Self:
        """From JSON: a file in base64, or a vector."""
        if isinstance(given, list):
            return cls(array_file(given))
        return cls(given.encode("ascii", "replace"), is_base64=True)

    def read(self) -> bytes:
        if not self.is_base64:
            return self.content
        prefix = _DATA_URI.match(self.content)
        text = self.content[prefix.end() if prefix else 0 :].translate(None, b" \t\r\n")  # `base64` wraps its lines
        try:
            return base64.b64decode(text, validate=True)
        except ValueError:
            raise DCBMError(
                "The image is not base64. Send the file's content: the service opens no path and fetches no URL."
            ) from None
