"""Reading images and JSON from a request. Nothing here opens a path or fetches a URL."""

import asyncio
import base64
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from dcbm.common.arrays import array_file
from dcbm.data.scans import Rendering
from dcbm.errors import DCBMError
from dcbm.messages import MAX_BATCH_IMAGES, BatchRequest, PredictRequest
from dcbm.serve.http.uploads import SMALL_BODY_BYTES

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

_DATA_URI = re.compile(rb"data:[\w/+.;=-]{0,100};base64,")
_FILE = {"type": "string", "format": "binary"}
_MAX_VALUES = 20_000  # in a body without images; a worklist's items take four each
_MAX_BYTES_ON_LOOP = 32_000

_parsers = ThreadPoolExecutor(1, "parse")  # one, since parsing holds a body several times over


@dataclass(frozen=True)
class Upload:
    content: bytes
    filename: str | None = None
    is_base64: bool = False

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


class _InMemoryParser(MultiPartParser):
    spool_max_size = 2**62  # a user's image never touches the disk


async def read_json(request: Request, kind: type[M]) -> M:
    """A body without images. It is JSON whatever its content type says, since `curl -d` says otherwise."""
    body = await _whole(request)
    if len(body) > SMALL_BODY_BYTES:
        raise HTTPException(413, f"This route takes at most {SMALL_BODY_BYTES:,} bytes. Send the state, not the image.")
    return await parsed(len(body), lambda: _parse(body, kind, _MAX_VALUES))


async def parsed(size: int, parse: Callable[[], T]) -> T:
    """Nothing large is parsed on the event loop."""
    return parse() if size <= _MAX_BYTES_ON_LOOP else await asyncio.get_running_loop().run_in_executor(_parsers, parse)


def check_structure(json: bytes, most: int = _MAX_VALUES) -> None:
    """Parsed, a value can take a hundred times its bytes. Each follows one of these signs; those in text count too."""
    if sum(map(json.count, (b",", b"[", b"{"))) > most:
        raise HTTPException(413, f"The JSON has over {most:,} values, more than this route can use. See /docs.")


async def read_form(request: Request, most_files: int = 1) -> FormData:
    try:
        return await _InMemoryParser(request.headers, request.stream(), max_files=most_files, max_fields=64).parse()
    except (MultiPartException, ValueError, LookupError) as error:  # the last two for a bad charset
        raise DCBMError(f"The form cannot be read: {str(error)[:200]}") from None


async def read_image(request: Request, rendering: Rendering) -> Upload:
    kind = _media_type(request)
    if kind == "multipart/form-data":
        first, *others = await _files(await read_form(request, MAX_BATCH_IMAGES), "image")
        if others:
            raise DCBMError("This route takes one image. Send several to predict-batch, in the field 'images'.")
        return first
    if kind == "application/json":
        body, most = await _whole(request), _MAX_VALUES + (rendering.vector_width or 0)
        return await parsed(len(body), lambda: Upload.of(_parse(body, PredictRequest, most).image))
    if kind.startswith("image/") or kind == "application/octet-stream":
        return Upload(await _whole(request))
    raise _unsupported("image")


async def read_images(request: Request, rendering: Rendering) -> list[Upload]:
    kind = _media_type(request)
    if kind == "multipart/form-data":
        return await _files(await read_form(request, MAX_BATCH_IMAGES), "images")
    if kind == "application/json":
        body, most = await _whole(request), _MAX_VALUES + MAX_BATCH_IMAGES * (rendering.vector_width or 0)
        return await parsed(len(body), lambda: list(map(Upload.of, _parse(body, BatchRequest, most).images)))
    raise _unsupported("images")


def takes(kind: type[BaseModel], **files: bool) -> dict[str, Any]:
    """The `openapi_extra` of a route that reads its own body. `files` names form fields, and whether they repeat."""
    content = {}
    if files:
        fields = {name: {"type": "array", "items": _FILE} if many else _FILE for name, many in files.items()}
        content["multipart/form-data"] = {"schema": {"type": "object", "properties": fields, "required": list(files)}}
    content["application/json"] = {"schema": kind.model_json_schema()}
    return {"requestBody": {"required": True, "content": content}}


async def _whole(request: Request) -> bytes:
    """`request.body()` would keep a copy until the request ends."""
    return b"".join([part async for part in request.stream()])


def _parse(body: bytes, kind: type[M], most_values: int) -> M:
    check_structure(body, most_values)
    if body.count(b"[") + body.count(b"{") > _MAX_VALUES:  # the allowance for vectors is for their numbers
        check_structure(body)
    try:
        return kind.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))  # PowerShell writes a byte-order mark
    except ValidationError as error:
        raise RequestValidationError(error.errors(include_input=False, include_url=False)[:1]) from None


async def _files(form: FormData, field: str) -> list[Upload]:
    parts = form.getlist(field)
    files = [part for part in parts if isinstance(part, UploadFile)]
    if not parts or len(files) < len(parts):
        raise DCBMError(f"The form needs a file in the field {field!r}. With curl: -F {field}=@photo.jpg, with the @.")
    uploads = [Upload(await file.read(), (file.filename or "").encode(errors="replace").decode()) for file in files]
    await form.close()
    return uploads


def _media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def _unsupported(field: str) -> HTTPException:
    return HTTPException(
        415, f"Send multipart/form-data with a file in {field!r}, or application/json with base64 in {field!r}."
    )
