"""Reading images, JSON and forms from a request. Nothing here opens a path or fetches a URL."""

import asyncio
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, TypeVar

from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Json, ValidationError
from starlette.datastructures import FormData, UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from dcbm.data.scans import Rendering
from dcbm.errors import DCBMError
from dcbm.messages import INPUTS, MAX_BATCH_IMAGES, BatchRequest, GivenInputs, PredictRequest
from dcbm.serve.http.uploads import SMALL_BODY_BYTES
from dcbm.serve.replica.upload import Upload

T = TypeVar("T")
M = TypeVar("M", bound=BaseModel)

NEEDS_FILE = "The form needs a file in the field 'image', and in no other. With curl: -F image=@photo.jpg, with the @."

_FILE = {"type": "string", "format": "binary"}
_MAX_VALUES = 20_000  # in a body without images; a worklist's items take four each
_MAX_BYTES_ON_LOOP = 32_000

_parsers = ThreadPoolExecutor(1, "parse")  # one, since parsing holds a body several times over


class _InMemoryParser(MultiPartParser):
    spool_max_size = 2**62  # a user's image never touches the disk


class _FormInputs(BaseModel):
    inputs: Json[GivenInputs | list[GivenInputs]] = {}


async def read_json(request: Request, kind: type[M]) -> M:
    """A body without images. It is JSON whatever its content type says, since `curl -d` says otherwise."""
    body = await _whole(request)
    if len(body) > SMALL_BODY_BYTES:
        raise HTTPException(413, f"This route takes at most {SMALL_BODY_BYTES:,} bytes. Send the state, not the image.")
    return await _parsed(len(body), lambda: _parse(body, kind, _MAX_VALUES))


async def read_image(request: Request, rendering: Rendering) -> Upload:
    kind = _media_type(request)
    if kind == "multipart/form-data":
        return await _only_image(await _read_form(request, MAX_BATCH_IMAGES))
    if kind == "application/json":
        body, most = await _whole(request), _MAX_VALUES + (rendering.vector_width or 0)
        return (await _parsed(len(body), lambda: _uploads_in(_parse(body, PredictRequest, most))))[0]
    if kind.startswith("image/") or kind == "application/octet-stream":
        return Upload(await _whole(request))
    raise _unsupported("image")


async def read_masked_image(request: Request, fields: Collection[str]) -> tuple[Upload, dict[str, bytes]]:
    """A form's one image, and its files in those other fields."""
    is_form = _media_type(request) == "multipart/form-data"
    form = await _read_form(request, MAX_BATCH_IMAGES) if is_form else FormData()
    masks = {}
    for field in fields:
        if field == "image" or not isinstance(file := form.get(field), UploadFile):
            raise DCBMError(
                f"`marks` names the field {field[:50]!r}, and the form has no mask there. "
                """With curl: -F image=@photo.jpg -F outline=@mask.png, and marks={"margin": "outline"}."""
            )
        masks[field] = await file.read()
    return await _only_image(form), masks


async def read_images(request: Request, rendering: Rendering) -> list[Upload]:
    kind = _media_type(request)
    if kind == "multipart/form-data":
        return await _files(await _read_form(request, MAX_BATCH_IMAGES), "images")
    if kind == "application/json":
        body, most = await _whole(request), _MAX_VALUES + MAX_BATCH_IMAGES * (rendering.vector_width or 0)
        return await _parsed(len(body), lambda: _uploads_in(_parse(body, BatchRequest, most)))
    raise _unsupported("images")


async def read_fields(request: Request, kind: type[M]) -> tuple[M, bytes | None]:
    """A form, and its file `image` if it has one."""
    if _media_type(request) != "multipart/form-data":
        raise HTTPException(415, "Send multipart/form-data, with any image as a file in 'image'. See /docs.")
    form = await _read_form(request)
    try:
        fields = dict(form)
        if len(fields) < len(form.multi_items()):
            raise DCBMError("The form has a field twice. Give each once, and all concepts as one JSON object.")
        file = fields.pop("image", None)
        if isinstance(file, str) or any(isinstance(other, UploadFile) for other in fields.values()):
            raise DCBMError(NEEDS_FILE)
        image = await file.read() if file else None
        texts = {key: text for key, text in fields.items() if isinstance(text, str) and text}
        return await _parsed(sum(map(len, texts.values())), lambda: _validated(kind, texts)), image
    finally:
        await form.close()


def takes(kind: type[BaseModel], **files: bool) -> dict[str, Any]:
    """The `openapi_extra` of a route that reads its own body. `files` names form fields, and whether they repeat."""
    content = {}
    if files:
        fields = {name: {"type": "array", "items": _FILE} if many else _FILE for name, many in files.items()}
        fields["inputs"] = {"type": "string", "description": f"As JSON, as in the other kind of body. {INPUTS}"}
        content["multipart/form-data"] = {"schema": {"type": "object", "properties": fields, "required": list(files)}}
    content["application/json"] = {"schema": kind.model_json_schema()}
    return {"requestBody": {"required": True, "content": content}}


def takes_form(kind: type[BaseModel], *, needs_image: bool) -> dict[str, Any]:
    """The `openapi_extra` of a route that calls `read_fields`."""
    schema = kind.model_json_schema()
    schema["properties"]["image"] = _FILE
    schema["required"] = schema.get("required", []) + ["image"] * needs_image
    return {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": schema}}}}


async def _parsed(size: int, parse: Callable[[], T]) -> T:
    """Nothing large is parsed on the event loop."""
    try:
        if size <= _MAX_BYTES_ON_LOOP:
            return parse()
        return await asyncio.get_running_loop().run_in_executor(_parsers, parse)
    except ValidationError as error:
        raise RequestValidationError(error.errors(include_input=False, include_url=False)[:1]) from None


def _check_structure(json: bytes, most: int = _MAX_VALUES) -> None:
    """Parsed, a value can take a hundred times its bytes. Each follows one of these signs; those in text count too."""
    if sum(map(json.count, (b",", b"[", b"{"))) > most:
        raise HTTPException(413, f"The JSON has over {most:,} values, more than this route can use. See /docs.")


async def _read_form(request: Request, most_files: int = 1) -> FormData:
    try:
        return await _InMemoryParser(request.headers, request.stream(), max_files=most_files, max_fields=64).parse()
    except (MultiPartException, ValueError, LookupError) as error:  # the last two for a bad charset
        raise DCBMError(f"The form cannot be read: {str(error)[:200]}") from None


async def _whole(request: Request) -> bytes:
    """`request.body()` would keep a copy until the request ends."""
    return b"".join([part async for part in request.stream()])


def _parse(body: bytes, kind: type[M], most_values: int) -> M:
    _check_structure(body, most_values)
    if body.count(b"[") + body.count(b"{") > _MAX_VALUES:  # the allowance for vectors is for their numbers
        _check_structure(body)
    return kind.model_validate_json(body.removeprefix(b"\xef\xbb\xbf"))  # PowerShell writes a byte-order mark


def _validated(kind: type[M], texts: dict[str, str]) -> M:
    _check_structure("".join(texts.values()).encode(errors="replace"))  # some fields are JSON
    return kind.model_validate(texts)


async def _only_image(form: FormData) -> Upload:
    first, *others = await _files(form, "image")
    if others:
        raise DCBMError("This route takes one image. Send several to predict-batch, in the field 'images'.")
    return first


async def _files(form: FormData, field: str) -> list[Upload]:
    parts = form.getlist(field)
    files = [part for part in parts if isinstance(part, UploadFile)]
    if not parts or len(files) < len(parts):
        raise DCBMError(f"The form needs a file in the field {field!r}. With curl: -F {field}=@photo.jpg, with the @.")
    uploads = [Upload(await file.read(), (file.filename or "").encode(errors="replace").decode()) for file in files]
    texts = [
        await part.read() if isinstance(part, UploadFile) else part.encode(errors="replace")
        for part in form.getlist("inputs")
    ]
    await form.close()
    if len(texts) > 1:
        raise DCBMError("The form has the field 'inputs' twice. Give all inputs as one JSON object.")
    given = {"inputs": texts[0].decode(errors="replace")} if any(texts) else {}
    return _with_inputs(uploads, (await _parsed(sum(map(len, texts)), lambda: _validated(_FormInputs, given))).inputs)


def _uploads_in(body: PredictRequest | BatchRequest) -> list[Upload]:
    images = body.images if isinstance(body, BatchRequest) else [body.image]
    return _with_inputs(list(map(Upload.of, images)), body.inputs)


def _with_inputs(uploads: list[Upload], inputs: GivenInputs | list[GivenInputs]) -> list[Upload]:
    each = inputs if isinstance(inputs, list) else [inputs] * len(uploads)
    if len(each) != len(uploads):
        raise DCBMError(
            f"`inputs` lists {len(each)} for {len(uploads)} images. Give one object for each, or one for all."
        )
    return [replace(upload, inputs=own) for upload, own in zip(uploads, each, strict=True)]


def _media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def _unsupported(field: str) -> HTTPException:
    return HTTPException(
        415, f"Send multipart/form-data with a file in {field!r}, or application/json with base64 in {field!r}."
    )
