"""Reading images and JSON from a request. Nothing here opens a path or fetches a URL."""

import base64
import re
from dataclasses import dataclass
from typing import Any, TypeVar

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from dcbm.arrays import array_file
from dcbm.errors import DCBMError
from dcbm.messages import MAX_BATCH_IMAGES, BatchRequest, PredictRequest
from dcbm.serve.http.gateway import SMALL_BODY_BYTES

M = TypeVar("M", bound=BaseModel)

_DATA_URI = re.compile(r"data:[\w/+.;=-]{0,100};base64,")
_FILE = {"type": "string", "format": "binary"}


@dataclass(frozen=True)
class Upload:
    content: bytes | str | list[float]  # a file, its base64, or a vector
    filename: str | None = None

    def read(self) -> bytes:
        if isinstance(self.content, bytes):
            return self.content
        if isinstance(self.content, list):
            return array_file(self.content)
        prefix = _DATA_URI.match(self.content)
        try:
            text = "".join(self.content[prefix.end() if prefix else 0 :].split())  # `base64` wraps its lines
            return base64.b64decode(text, validate=True)
        except ValueError:
            raise DCBMError(
                "The image is not base64. Send the file's content: the service opens no path and fetches no URL."
            ) from None


class _InMemoryParser(MultiPartParser):
    spool_max_size = 2**62  # a user's image never touches the disk


async def read_json(request: Request, kind: type[M]) -> M:
    """A body without images. It is JSON whatever its content type says, since `curl -d` says otherwise."""
    body = await request.body()
    if len(body) > SMALL_BODY_BYTES:
        raise HTTPException(413, f"This route takes at most {SMALL_BODY_BYTES:,} bytes. Send the state, not the image.")
    return _parse(body, kind)


async def read_form(request: Request, most_files: int = 1) -> FormData:
    try:
        return await _InMemoryParser(request.headers, request.stream(), max_files=most_files, max_fields=64).parse()
    except (MultiPartException, ValueError, LookupError) as error:  # the last two for a bad charset
        raise DCBMError(f"The form cannot be read: {str(error)[:200]}") from None


async def read_image(request: Request) -> Upload:
    kind = _media_type(request)
    if kind == "multipart/form-data":
        first, *others = await _files(await read_form(request, MAX_BATCH_IMAGES), "image")
        if others:
            raise DCBMError("This route takes one image. Send several to predict-batch, in the field 'images'.")
        return first
    if kind == "application/json":
        return Upload(_parse(await request.body(), PredictRequest).image)
    if kind.startswith("image/") or kind == "application/octet-stream":
        return Upload(await request.body())
    raise _unsupported("image")


async def read_images(request: Request) -> list[Upload]:
    kind = _media_type(request)
    if kind == "multipart/form-data":
        return await _files(await read_form(request, MAX_BATCH_IMAGES), "images")
    if kind == "application/json":
        return [Upload(text) for text in _parse(await request.body(), BatchRequest).images]
    raise _unsupported("images")


def takes(kind: type[BaseModel], **files: bool) -> dict[str, Any]:
    """The `openapi_extra` of a route that reads its own body. `files` names form fields, and whether they repeat."""
    content = {}
    if files:
        fields = {name: {"type": "array", "items": _FILE} if many else _FILE for name, many in files.items()}
        content["multipart/form-data"] = {"schema": {"type": "object", "properties": fields, "required": list(files)}}
    content["application/json"] = {"schema": kind.model_json_schema()}
    return {"requestBody": {"required": True, "content": content}}


def _parse(body: bytes, kind: type[M]) -> M:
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
