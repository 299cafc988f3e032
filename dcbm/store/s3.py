"""A workspace in an S3 bucket, on AWS or any server that honours conditional writes."""

import os
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

import boto3
import botocore.session
import tenacity
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError
from urllib3.exceptions import HTTPError

from dcbm.common.progress import progress
from dcbm.errors import DCBMError, NotFoundError, StoreError
from dcbm.store import layout
from dcbm.store.base import Store, StoredFile

_CONFIG = Config(
    connect_timeout=5,
    retries={"mode": "standard", "total_max_attempts": 4},
    max_pool_connections=32,
    # Many S3-compatible servers reject AWS's newer checksums, and everything stored carries its own.
    request_checksum_calculation="when_required",
    response_checksum_validation="when_required",
)
_AWS_DOMAINS = (".amazonaws.com", ".amazonaws.com.cn", ".api.aws")
_PROBE = ".conditional-writes"
_TRIES_IN_A_RACE = 8
_TRIES_AT_A_BODY = 5


class _BrokenBodyError(ValueError): ...


class S3Store(Store):
    """Configured like the AWS command line. A pickled copy keeps the endpoint and the region, but never the keys."""

    def __init__(self, uri: str) -> None:
        self.bucket, _, folder = uri.partition("://")[2].partition("/")
        if not re.fullmatch(r"[A-Za-z0-9._-]+", self.bucket):
            raise DCBMError(
                "The workspace URI names no valid bucket. Write s3://BUCKET/FOLDER, and put keys in "
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY and another server's address in AWS_ENDPOINT_URL."
            )
        self.prefix = "".join(f"{part}/" for part in folder.split("/") if part)
        self.uri = f"s3://{self.bucket}/{self.prefix}".removesuffix("/")
        self._checked = False
        with self._explained("open", "the bucket"):
            self._endpoint, self._region = _configured_server()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_client"}

    def _create(self, key: str, data: bytes) -> bool:
        with self._explained("write", key):
            if not self._checked:
                self._check_conditional_writes()
            return self._put_if_absent(key, data)

    def _replace(self, key: str, data: bytes) -> None:
        with self._explained("write", key):
            self._client.put_object(**self._object(key), Body=data)

    def files(self, folder: str = "") -> Iterator[StoredFile]:
        prefix = self._object(f"{folder}/" if folder else "")["Key"]
        with self._explained("list", folder):
            for page in self._client.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=prefix):
                for entry in page.get("Contents", []):
                    if layout.is_file_key(key := entry["Key"].removeprefix(self.prefix)):
                        yield StoredFile(key, entry["Size"], entry["LastModified"].timestamp())

    def read(self, key: str) -> bytes:
        with self._explained("read", key):
            return self._download(key)

    def exists(self, key: str) -> bool:
        with suppress(NotFoundError):
            return self.size(key) >= 0
        return False

    def children(self, folder: str) -> list[str]:
        return self.starting_with(folder, "")

    def starting_with(self, folder: str, start: str) -> list[str]:
        prefix = self._object(f"{folder.rstrip('/')}/" if folder else "")["Key"] + start
        keys: list[str] = []
        with self._explained("list", folder):
            paginator = self._client.get_paginator("list_objects_v2")
            for page in paginator.paginate(Bucket=self.bucket, Prefix=prefix, Delimiter="/"):
                files = (entry["Key"].removeprefix(self.prefix) for entry in page.get("Contents", []))
                folders = (entry["Prefix"].removeprefix(self.prefix)[:-1] for entry in page.get("CommonPrefixes", []))
                keys += [*filter(layout.is_file_key, files), *filter(layout.is_folder_key, folders)]
        return sorted({name for key in keys if not (name := key.rpartition("/")[2]).startswith(".")})

    def size(self, key: str) -> int:
        with self._explained("read", key):
            return self._client.head_object(**self._object(key))["ContentLength"]

    def _delete(self, key: str) -> None:
        with suppress(NotFoundError), self._explained("delete", key):
            self._client.delete_object(**self._object(key))

    def remove_history(self, dry_run: bool = False) -> int:
        """A bucket with versioning keeps every object that was deleted or replaced."""
        with self._explained("remove", "old versions"):
            try:
                versions, markers = self._history() if self._may_have_history() else ([], [])
                if not dry_run:
                    # The markers go last, since without one an old version would be the current object again.
                    for old in progress("Removing old versions", versions + markers, unit="object"):
                        self._client.delete_object(Bucket=self.bucket, Key=old["Key"], VersionId=old["VersionId"])
            except ClientError as error:
                raise StoreError(
                    f"The bucket {self.bucket} may keep old versions of the workspace's files, and when asked to list "
                    f"or remove them it answered {error.response['Error'].get('Code')}. The keys need the rights "
                    "s3:GetBucketVersioning and, with versioning, s3:ListBucketVersions, s3:GetObjectVersion and "
                    "s3:DeleteObjectVersion. An object lock must have ended."
                ) from error
        return sum(not old["Key"].removeprefix(self.prefix).startswith(".") for old in versions)

    def _may_have_history(self) -> bool:
        try:
            return "Status" in self._client.get_bucket_versioning(Bucket=self.bucket)  # suspended keeps them too
        except ClientError as error:
            return bool(error.response["Error"].get("Code") != "NotImplemented")

    def _history(self) -> tuple[list[Any], list[Any]]:
        """The old versions that dcbm wrote, and the delete markers that hide nothing else."""
        versions, markers, kept = [], [], set()
        for page in self._client.get_paginator("list_object_versions").paginate(Bucket=self.bucket, Prefix=self.prefix):
            markers += page.get("DeleteMarkers", [])
            for version in page.get("Versions", []):
                if version["IsLatest"]:
                    continue
                if self._wrote(version):
                    versions.append(version)
                else:
                    kept.add(version["Key"])
        own = (marker for marker in markers if layout.is_file_key(marker["Key"].removeprefix(self.prefix)))
        return versions, [marker for marker in own if marker["Key"] not in kept]

    def _wrote(self, version: Any) -> bool:
        if not layout.is_plain(key := version["Key"].removeprefix(self.prefix)):
            return layout.is_file_key(key)
        return layout.is_record(self._download(key, VersionId=version["VersionId"]))

    @cached_property
    def _client(self) -> Any:
        session = botocore.session.get_session()
        if self._endpoint and not (urlsplit(self._endpoint).hostname or "").endswith(_AWS_DOMAINS):
            # Without keys, boto3 would ask EC2's metadata address for a role, which is of no use to another server.
            session.get_component("credential_provider").remove("iam-role")
        return boto3.Session(botocore_session=session).client(
            "s3", endpoint_url=self._endpoint, region_name=self._region, config=_CONFIG
        )

    def _object(self, key: str) -> dict[str, str]:
        if key.startswith("/") or ".." in key.split("/"):
            raise DCBMError(f"{key!r} points outside the workspace.")
        return {"Bucket": self.bucket, "Key": self.prefix + key}

    @tenacity.retry(
        retry=tenacity.retry_if_exception_type(_BrokenBodyError),
        wait=tenacity.wait_random_exponential(0.2, 5),
        stop=tenacity.stop_after_attempt(_TRIES_AT_A_BODY),
        reraise=True,
    )
    def _download(self, key: str, **which: str) -> bytes:
        """boto3 retries a request only until its headers have come."""
        body = self._client.get_object(**self._object(key), **which)["Body"]
        try:
            return body.read()
        except (BotoCoreError, HTTPError) as error:
            raise _BrokenBodyError(f"the download broke off ({error})") from error

    def _put_if_absent(self, key: str, data: bytes) -> bool:
        mark = {"writer": secrets.token_hex(8)}
        for attempt in range(_TRIES_IN_A_RACE):
            try:
                self._client.put_object(**self._object(key), Body=data, IfNoneMatch="*", Metadata=mark)
                return True
            except ClientError as error:
                reply = error.response["ResponseMetadata"]
                if reply["HTTPStatusCode"] == 412:
                    # When a reply is lost, boto3 sends the request again, and is refused because of our own write.
                    return bool(attempt or reply["RetryAttempts"]) and self._writer(key) == mark["writer"]
                if reply["HTTPStatusCode"] != 409:  # 409: a rival's write is still on its way
                    raise
                time.sleep(0.05 * 2**attempt)
        raise StoreError(f"Cannot write {key} in the workspace {self.uri}: it stays locked by another writer.")

    def _writer(self, key: str) -> str | None:
        metadata = self._client.head_object(**self._object(key))["Metadata"]
        return {name.lower(): value for name, value in metadata.items()}.get("writer")

    def _check_conditional_writes(self) -> None:
        if self._put_if_absent(_PROBE, b"") and self._put_if_absent(_PROBE, b""):
            raise DCBMError(
                f"The server behind {self.uri} ignores conditional writes (If-None-Match), so two writers could "
                "overwrite each other. Upgrade it, or use a shared folder as the workspace."
            )
        self._checked = True

    @contextmanager
    def _explained(self, verb: str, key: str) -> Iterator[None]:
        problem = f"Cannot {verb} {key} in the workspace {self.uri}"
        try:
            yield
        except NoCredentialsError:
            raise StoreError(
                f"{problem}: there are no keys. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
            ) from None
        except ClientError as error:
            code, message = (error.response["Error"].get(field) for field in ("Code", "Message"))
            if code in ("NoSuchKey", "404"):
                raise NotFoundError(f"{key} is missing from the workspace {self.uri}.") from None
            if code == "NoSuchBucket":
                raise StoreError(f"{problem}: there is no bucket {self.bucket!r}. Create it first.") from None
            raise StoreError(
                f"{problem}: the server answered {code} ({message}). Check the keys, their rights on the bucket, "
                "and its free space."
            ) from error
        except (BotoCoreError, ValueError) as error:
            raise StoreError(f"{problem}: {error}. Check AWS_ENDPOINT_URL, AWS_PROFILE and the network.") from error


def _configured_server() -> tuple[str | None, str | None]:
    """The endpoint, unless it is AWS's own, and the region. An unsigned client finds them without looking for keys."""
    session = boto3.Session(region_name=os.environ.get("AWS_REGION") or None)  # boto3 reads only AWS_DEFAULT_REGION
    meta = session.client("s3", config=Config(signature_version=botocore.UNSIGNED)).meta
    standard = re.fullmatch(r"https://s3(\.[a-z0-9-]+)?\.amazonaws\.com", meta.endpoint_url)
    return None if standard else meta.endpoint_url, meta.region_name
