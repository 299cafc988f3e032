"""The `state` of a prediction: what a follow-up needs in order to skip the backbone."""

import base64
import binascii
import json
import zlib
from collections.abc import Sequence

import numpy as np
import torch

from dcbm.answers import Inputs, InputValue
from dcbm.data.inputs import Input, read_inputs
from dcbm.data.scans import NO_CAUTION, Caution
from dcbm.errors import DCBMError, StaleStateError
from dcbm.method.core.answers import Encoding
from dcbm.method.core.rows import NO_FOLD
from dcbm.models.bundles import Bundle

_IDENTITY_BYTES = 16
_HEADER_BYTES = _IDENTITY_BYTES + 2
_CRC_BYTES = 4
_MALFORMED = "The state is malformed. Send it exactly as predict returned it."
_LARGEST_VALUE = 1e6  # no image gets near it, and the heads stay finite below it


class StateCodec:
    """Base64 of the model's identity, flags (unfamiliar, and the cautions), the fold, the encoding and a CRC.

    Any inputs come before that, as JSON in base64 and a dot.
    """

    def __init__(self, bundle: Bundle) -> None:
        self._reference = bundle.reference
        self._identity = bytes.fromhex(bundle.manifest.checksum)[: _IDENTITY_BYTES - 4] + bundle.version.to_bytes(4)
        self._inputs = bundle.manifest.inputs
        self._blank = bundle.model.blank_encoding()
        self._folds = range(NO_FOLD, bundle.manifest.choices.folds)
        self._width = self._blank.numbers().shape[1]

    def write(self, encoding: Encoding, unfamiliar: bool, cautions: Caution, fold: int) -> str:
        values, flags = encoding.numbers()[0].numpy(), unfamiliar | cautions.value << 1
        body = self._identity + bytes([flags, self._folds.index(fold)]) + values.astype("<f4").tobytes()
        return base64.urlsafe_b64encode(body + zlib.crc32(body).to_bytes(_CRC_BYTES)).decode()

    def read(self, state: str) -> tuple[Encoding, bool, Caution, int]:
        malformed = DCBMError(_MALFORMED)
        try:
            data = base64.b64decode(state.rpartition(".")[2], altchars=b"-_", validate=True)
        except (binascii.Error, ValueError):
            raise malformed from None
        body = data[:-_CRC_BYTES]
        if len(body) <= _IDENTITY_BYTES or zlib.crc32(body).to_bytes(_CRC_BYTES) != data[-_CRC_BYTES:]:
            raise malformed
        if not body.startswith(self._identity):
            raise StaleStateError(f"The state comes from another model version than {self._reference}. Predict again.")
        if len(body) != _HEADER_BYTES + 4 * self._width:
            raise malformed
        inputs_in(state, self._inputs)
        flags, fold = body[_IDENTITY_BYTES:_HEADER_BYTES]
        values = np.frombuffer(body, "<f4", offset=_HEADER_BYTES).astype(np.float32)
        if fold >= len(self._folds) or not (np.abs(values) < _LARGEST_VALUE).all():
            raise malformed
        cautions, unfamiliar = divmod(flags, 2)
        if cautions > (~NO_CAUTION).value:
            raise malformed
        encoding = self._blank.with_numbers(torch.from_numpy(values)[None])
        return encoding, bool(unfamiliar), Caution(cautions), self._folds[fold]

    def with_inputs(self, state: str, inputs: Inputs) -> str:
        """In place of those that it has."""
        self.read(state)  # a state of another version is told as that, since its inputs may be others
        given, rest = read_inputs(inputs, self._inputs), state.rpartition(".")[2]
        return f"{base64.urlsafe_b64encode(json.dumps(given).encode()).decode()}.{rest}" if given else rest


def inputs_in(state: str, inputs: Sequence[Input]) -> dict[str, InputValue]:
    if "." not in state:
        return {}
    try:
        return read_inputs(json.loads(base64.b64decode(state.rpartition(".")[0], b"-_", validate=True)), inputs)
    except (ValueError, TypeError, RecursionError, DCBMError):
        raise DCBMError(_MALFORMED) from None
