"""Calls a running service. It needs neither torch nor Ray."""

import io
import json
import os
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Self, TypeVar, cast
from urllib.parse import quote

import httpx
import tenacity
from PIL import Image, ImageOps

from dcbm.answers import (
    Confidence,
    Corrections,
    GivenMarks,
    ImageLike,
    Inputs,
    Prediction,
    Rectification,
    Views,
    is_case,
    paired,
)
from dcbm.common.arrays import array_file
from dcbm.common.masks import mask_file
from dcbm.errors import DCBMError, NotFoundError, StaleStateError
from dcbm.messages import (
    MAX_BATCH_IMAGES,
    BatchPrediction,
    Deletion,
    ModelDescription,
    ModelEntry,
    Problem,
    Review,
    SimilarCases,
    WorklistSummary,
    check_review_id,
)

T = TypeVar("T")

_BATCH_BYTES = 16_000_000
_BACKOFF = tenacity.wait_random_exponential(multiplier=0.25, max=8)


class ServiceError(DCBMError):
    """The service refused a request or could not be reached, in which case `status` is None."""

    def __init__(self, message: str, status: int | None = None, request_id: str | None = None) -> None:
        super().__init__(message)
        self.status, self.request_id = status, request_id


class _NotFoundError(ServiceError, NotFoundError): ...


class _StaleStateError(ServiceError, StaleStateError): ...


class _PassingError(ServiceError):
    """The same request may work in a moment."""

    retry_after = 0.0


class Client:
    """Answers as `dcbm.load` does, over HTTP. It may be shared between threads.

    `model` may be left out when the service has only one, and `token` defaults to `DCBM_TOKEN`. Every call is safe to
    repeat, so each is retried for `retry_for` seconds while the service is overloaded, restarting or out of reach.
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        model: str | None = None,
        *,
        token: str | None = None,
        timeout: float = 120,
        retry_for: float = 30,
    ) -> None:
        if not url.startswith(("http://", "https://")):
            raise DCBMError(f"{url!r} is not the URL of a service. Write it as http://HOST:PORT.")
        self.url, self.model, self._retry_for = url.rstrip("/"), model, retry_for
        token = (token or os.environ.get("DCBM_TOKEN", "")).strip()
        self._http = httpx.Client(
            base_url=self.url,
            headers={b"Authorization": f"Bearer {token}".encode()} if token else None,
            timeout=timeout,
            trust_env=httpx.URL(url).host not in ("127.0.0.1", "localhost", "::1"),  # no proxy can reach those
        )

    def predict(
        self,
        image: Views,
        *,
        model: str | None = None,
        regions: bool = False,
        marks: GivenMarks | None = None,
        sample: str | None = None,
        inputs: Inputs | None = None,
    ) -> Prediction:
        """`image` is a path, the bytes of an image file, or a PIL image; or a list of those, as views of one case.

        If it is one validation image, `sample` is its checksum, and has it answered out of fold.
        """
        query = {"regions": "true"} if regions else {}
        named, masks = _marks_and_files(marks or {})
        query |= {"marks": json.dumps(named)} if marks else {}
        if is_case(image):
            if query:
                raise DCBMError("Regions are places in one image. Ask for each view on its own.")
            if sample:
                raise DCBMError("A sample is one image. Leave out `sample`, or the other views.")
            files = [("images", _file_of(view)) for view in image]
            response = self._call("POST", f"{self._path(model)}/predict-case", files=files, data=_form_of(inputs))
        else:
            query |= {"sample": sample} if sample else {}
            form = {"image": _file_of(cast(ImageLike, image))} | masks
            response = self._call(
                "POST", f"{self._path(model)}/predict", files=form, params=query, data=_form_of(inputs)
            )
        return Prediction.model_validate_json(response.content)

    def predict_many(
        self,
        images: Iterable[ImageLike],
        *,
        model: str | None = None,
        regions: bool = False,
        inputs: Iterable[Inputs] | None = None,
    ) -> list[Prediction]:
        """Any number of images, sent in batches. The first that cannot be read raises. `inputs` are each one's."""
        predictions: list[Prediction] = []
        for batch in _batches(paired(images, inputs)):
            files = [("images", file) for file, _ in batch]
            form = {} if inputs is None else {"inputs": json.dumps([_plain(own) for _, own in batch])}
            response = self._call(
                "POST", f"{self._path(model)}/predict-batch", files=files, params={"regions": regions}, data=form
            )
            for item in BatchPrediction.model_validate_json(response.content).results:
                if item.prediction is None:
                    assert item.error is not None
                    which = f"Image {len(predictions) + 1} ({item.filename})"
                    raise ServiceError(f"{which}: {item.error.detail}", item.error.status)
                predictions.append(item.prediction)
        return predictions

    def intervene(
        self,
        image: Views | Prediction,
        concepts: Corrections,
        confidence: Confidence | None = None,
        *,
        inputs: Inputs | None = None,
        model: str | None = None,
    ) -> Prediction:
        """The answer once `concepts` are set. Always pass all corrections so far.

        Given an earlier prediction it skips the backbone, and raises `StaleStateError` if the version has changed.
        That prediction's inputs stay, unless `inputs` take their place.
        """
        body: dict[str, Any] = {"concepts": dict(concepts), "confidence": dict(confidence or {})}
        body |= {} if inputs is None else {"inputs": _plain(inputs)}
        return self._follow_up(image, model, "intervene", body, Prediction.model_validate_json)

    def rectify(
        self,
        image: Views | Prediction,
        label: str,
        concepts: Corrections | None = None,
        confidence: Confidence | None = None,
        *,
        model: str | None = None,
    ) -> Rectification:
        """The concepts that the model suspects once it is told the right label."""
        body = {"label": label, "concepts": dict(concepts or {}), "confidence": dict(confidence or {})}
        return self._follow_up(image, model, "rectify", body, Rectification.model_validate_json)

    def save_review(
        self,
        image: ImageLike,
        label: str,
        concepts: Corrections | None = None,
        *,
        reviewer: str,
        case_id: str | None = None,
        inputs: Inputs | None = None,
        version: int | None = None,
        id: str | None = None,
        replace: bool = False,
        model: str | None = None,
    ) -> Review:
        """Store the right label, and the concepts that were corrected or confirmed, with the image.

        `version` is the one that the reviewer saw. Give an `id` of your own if you may repeat the call yourself.
        With `replace`, it takes the place of the reviewer's earlier review of the image, as on the page.
        """
        if replace:
            if id is not None:
                raise DCBMError("A review that replaces another keeps that one's id. Leave out `id` or `replace`.")
            said = {name: own if isinstance(own, bool) else str(own) for name, own in (concepts or {}).items()}
            answers = {"label": label, "concepts": said, "case_id": case_id or ""}
            answers["inputs"] = {name: value for name, value in _plain(inputs).items() if value is not None}
            return self._replace_review(model, image, reviewer, {"answers": json.dumps(answers), "version": version})
        fields = {"label": label, "reviewer": reviewer, "case_id": case_id, "version": version}
        fields |= {"concepts": json.dumps(dict(concepts or {})), **_form_of(inputs)}
        path = self._review_path(model, uuid.uuid4().hex if id is None else id)
        response = self._call("PUT", path, data=fields, files={"image": _file_of(image)})
        return Review.model_validate_json(response.content)

    def reviews(self, *, model: str | None = None) -> list[Review]:
        """Those of all versions, oldest first."""
        path, found = f"{self._path(model)}/reviews", list[Review]()
        while page := self._call("GET", path, params={"after": found[-1].id if found else ""}).json():
            found += map(Review.model_validate, page)
        return sorted(found, key=lambda review: review.time)

    def delete_review(self, id: str, *, model: str | None = None) -> bool:
        """Remove a review and its image, and say whether there was one."""
        return Deletion.model_validate_json(self._call("DELETE", self._review_path(model, id)).content).deleted

    def worklists(self, *, reviewer: str = "", model: str | None = None) -> list[WorklistSummary]:
        """In a list that everyone reads in full, `done` counts the reviews of `reviewer`, if one is given."""
        response = self._call("GET", f"{self._path(model)}/worklists", params={"reviewer": reviewer})
        return [WorklistSummary.model_validate(entry) for entry in response.json()]

    def similar_cases(
        self,
        image: ImageLike,
        *,
        reviewer: str = "",
        label: str | None = None,
        concept: str | None = None,
        count: int = 4,
        model: str | None = None,
    ) -> SimilarCases:
        """The nearest training images, apart from those that `reviewer` has still to read blind."""
        path, form = f"{self._path(model)}/similar", {"label": label or "", "concept": concept or "", "count": count}
        response = self._call("POST", path, params={"reviewer": reviewer}, data=form, files={"image": _file_of(image)})
        return SimilarCases.model_validate_json(response.content)

    def models(self, *, untrained: bool = False) -> list[ModelEntry]:
        """`untrained` adds, as version 0, what takes reviews and has no model yet."""
        response = self._call("GET", "/v1/models", params={"untrained": True} if untrained else None)
        return [ModelEntry.model_validate(entry) for entry in response.json()]

    def describe(self, model: str | None = None) -> ModelDescription:
        return ModelDescription.model_validate_json(self._call("GET", self._path(model)).content)

    def ready(self) -> bool:
        """Whether a prediction would work now. It asks once."""
        try:
            self._send("GET", "/readyz")
        except ServiceError:
            return False
        return True

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _follow_up(
        self,
        image: Views | Prediction,
        model: str | None,
        route: str,
        body: dict[str, Any],
        parse: Callable[[bytes], T],
    ) -> T:
        def ask(prediction: Prediction) -> T:
            path = f"{self._path(model or prediction.model)}/{route}"
            return parse(self._call("POST", path, json={"state": prediction.state, **body}).content)

        if isinstance(image, Prediction):
            return ask(image)
        return self._retrying(StaleStateError)(lambda: ask(self.predict(image, model=model)))

    def _replace_review(self, model: str | None, image: ImageLike, reviewer: str, fields: dict[str, Any]) -> Review:
        path, query, files = f"{self._path(model)}/readings", {"reviewer": reviewer}, {"image": _file_of(image)}
        reading = self._call("POST", path, params=query, files=files).json()
        form = fields | {"stamp": reading["stamp"]}
        saved = self._call("PUT", f"{path}/{reading['image']}/review", params=query, data=form, files=files)
        return Review.model_validate(saved.json()["review"])

    def _path(self, model: str | None) -> str:
        if (model or self.model) is None:
            names = [entry.name for entry in self.models() or self.models(untrained=True)]
            if len(names) != 1:
                raise DCBMError(f"{self.url} serves {', '.join(names)}. Say which with model=.")
            self.model = names[0]
        return f"/v1/models/{quote(str(model or self.model), safe='')}"

    def _review_path(self, model: str | None, id: str) -> str:
        return f"{self._path(model)}/reviews/{check_review_id(id)}"

    def _call(self, method: str, path: str, **content: Any) -> httpx.Response:
        return self._retrying(_PassingError)(self._send, method, path, **content)

    def _retrying(self, kind: type[Exception]) -> tenacity.Retrying:
        def pause(attempt: Any) -> float:
            return getattr(attempt.outcome.exception(), "retry_after", 0) + _BACKOFF(attempt)

        stop = tenacity.stop_before_delay(self._retry_for)
        return tenacity.Retrying(retry=tenacity.retry_if_exception_type(kind), wait=pause, stop=stop, reraise=True)

    def _send(self, method: str, path: str, **content: Any) -> httpx.Response:
        try:
            response = self._http.request(method, path, **content)
        except httpx.TransportError as error:
            raise _PassingError(f"No answer from {self.url}: {error}. Is `dcbm serve` running there?") from error
        if not response.is_success:
            raise _error_of(response)
        return response


def _error_of(response: httpx.Response) -> ServiceError:
    status, request_id = response.status_code, response.headers.get("x-request-id")
    try:
        message = Problem.model_validate_json(response.content).detail
        passing = status in (408, 503)
    except ValueError:
        # A proxy spoke: a replica died under the request, or there is none yet.
        message = f"{response.url} answered {status}: {response.text[:200].strip()}"
        passing = status in (404, 408, 429) or status >= 500
    if not passing:
        return {404: _NotFoundError, 409: _StaleStateError}.get(status, ServiceError)(message, status, request_id)
    error = _PassingError(message, status, request_id)
    wait = response.headers.get("retry-after", "")
    error.retry_after = float(wait) if wait.isdecimal() else 0.0
    return error


def _file_of(image: ImageLike) -> tuple[str, bytes]:
    if isinstance(image, bytes):
        return "image", image
    if isinstance(image, Image.Image):
        file = io.BytesIO()
        # Depth and transparency travel as they are, so that the one decoder deals with them.
        upright = ImageOps.exif_transpose(image)
        if upright.mode.startswith(("I", "F")):
            upright.save(file, "TIFF")
        else:
            upright.convert("RGBA" if upright.has_transparency_data else "RGB").save(file, "PNG", compress_level=1)
        return "image", file.getvalue()
    if not isinstance(image, str | os.PathLike):
        return "vector.npy", array_file(image)
    try:
        return Path(image).name, Path(image).read_bytes()
    except OSError as error:
        raise DCBMError(f"Cannot read the image {image}: {error.strerror}. Check the path.") from error


def _marks_and_files(marks: GivenMarks) -> tuple[dict[str, Any], dict[str, tuple[str, bytes]]]:
    """A mask goes as a file, and its mark names that file's field."""
    named, files = dict(marks), {}
    for number, (region, mark) in enumerate(marks.items()):
        if (file := mask_file(mark)) is not None:
            named[region], files[f"mask{number}"] = f"mask{number}", ("mask", file)
    return named, files


def _plain(inputs: Inputs | None) -> dict[str, str | None]:
    """As text, which the service reads. JSON has no NaN, and none of NumPy's numbers."""
    return {
        name: None if value is None else str(value) for name, value in dict(() if inputs is None else inputs).items()
    }


def _form_of(inputs: Inputs | None) -> dict[str, str]:
    """In the body, since a URL may be logged."""
    return {} if inputs is None else {"inputs": json.dumps(_plain(inputs))}


def _batches(cases: Iterable[tuple[ImageLike, Inputs]]) -> Iterator[list[tuple[tuple[str, bytes], Inputs]]]:
    batch: list[tuple[tuple[str, bytes], Inputs]] = []
    for case in ((_file_of(image), inputs) for image, inputs in cases):
        if batch and (len(batch) == MAX_BATCH_IMAGES or sum(len(file[1]) for file, _ in [*batch, case]) > _BATCH_BYTES):
            yield batch
            batch = []
        batch.append(case)
    if batch:
        yield batch
