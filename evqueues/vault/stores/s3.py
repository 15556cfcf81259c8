"""A FileStore in an S3 bucket."""

import base64
import hashlib
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC
from functools import cached_property
from typing import Any

from evqueues.config.backends import S3Location, S3Service
from evqueues.vault.stores.protocol import Locked, is_stray
from evqueues.vault.stores.s3_client import PastTheEnd, Unsupported, as_os_error, client

PART = 8 * 1024 * 1024
"""A longer file goes up in parts of this size. S3 takes none under 5 MB, and 10,000 at most."""


class S3Store:
    def __init__(self, location: S3Location, service: S3Service) -> None:
        self.location = location
        self.service = service
        self._prefix = "".join(f"{part}/" for part in location.parts)

    def __str__(self) -> str:
        return str(self.location)

    def create(self, name: str, chunks: Iterable[bytes]) -> None:
        self._upload(name, chunks)

    def read(self, name: str, offset: int = 0, length: int | None = None) -> bytes:
        which = self._which(name)
        if offset or length is not None:
            which["Range"] = f"bytes={offset}-{'' if length is None else offset + max(length, 1) - 1}"
        try:
            answer = self._call("get_object", name, **which)
        except PastTheEnd:
            return b""
        with as_os_error(self.location / name), answer["Body"]:
            return bytes(answer["Body"].read()[:length])

    def tail(self, name: str, length: int) -> tuple[int, bytes]:
        """A file's last bytes, and before them their offset."""
        try:
            answer = self._call("get_object", name, Range=f"bytes=-{length}", **self._which(name))
        except PastTheEnd:
            return 0, b""
        with as_os_error(self.location / name), answer["Body"]:
            content = bytes(answer["Body"].read())
        size = int(answer.get("ContentRange", "").rpartition("/")[2] or len(content))
        return size - len(content), content

    def size(self, name: str) -> int | None:
        try:
            return int(self._call("head_object", name, **self._which(name))["ContentLength"])
        except FileNotFoundError:
            return None

    def names(self, folder: str) -> list[str]:
        return self._named(self._list("list_objects_v2", f"{folder}/", "Contents"))

    def space(self, folder: str) -> int:
        return sum(int(entry["Size"]) for entry in self._list("list_objects_v2", f"{folder}/", "Contents"))

    def remains(self, folder: str) -> list[str]:
        if self._is_versioned is False:
            return self.names(folder)
        try:
            return self._named(self._list("list_object_versions", f"{folder}/", "Versions"))
        except (PermissionError, Unsupported):
            if self._is_versioned:
                raise
            return self.names(folder)

    def under_markers(self) -> "S3Store":
        return _UnderMarkers(self.location, self.service)

    def delete(self, name: str) -> None:
        """By its versions where it has any: a delete marker would hide what could not be deleted."""
        with suppress(FileNotFoundError):
            if self._has_versions(name) or self._call("delete_object", name).get("DeleteMarker"):
                self._delete_versions(name)

    def discard_unfinished(self, before: float) -> None:
        for upload in list(self._list("list_multipart_uploads", "", "Uploads")):
            name, which = upload["Key"].removeprefix(self._prefix), upload["UploadId"]
            with suppress(OSError):  # It has just ended.
                # SeaweedFS does not say when an upload began.
                first = self._call("list_parts", name, UploadId=which, MaxParts=1).get("Parts") or [{}]
                began = upload.get("Initiated") or first[0].get("LastModified")
                if began and began.timestamp() < before:
                    self._abort(name, which)

    def _upload(self, name: str, chunks: Iterable[bytes], **options: Any) -> Any:
        parts = _parts(chunks)
        part = next(parts)
        if len(part) < PART:
            return self._call("put_object", name, IfNoneMatch="*", **_body(part), **options)
        upload = self._call("create_multipart_upload", name, **options)["UploadId"]
        try:
            sent: list[dict[str, Any]] = []
            while part:
                which = {"PartNumber": len(sent) + 1}
                answer = self._call("upload_part", name, UploadId=upload, **which, **_body(part))
                sent.append(which | {"ETag": answer["ETag"]})
                part = next(parts, b"")
            whole = {"UploadId": upload, "MultipartUpload": {"Parts": sent}}
            return self._call("complete_multipart_upload", name, IfNoneMatch="*", **whole)
        except BaseException:
            self._abort(name, upload)
            raise

    def _abort(self, name: str, upload: str) -> None:
        with suppress(OSError):  # The next `discard_unfinished` tries again.
            self._call("abort_multipart_upload", name, UploadId=upload)

    def _which(self, name: str) -> dict[str, str]:
        """What a request needs, beyond the key, to name a file."""
        return {}

    @cached_property
    def _is_versioned(self) -> bool | None:
        """None if the service does not know the question, or the key may not ask it."""
        with suppress(PermissionError, Unsupported), as_os_error(self):
            return "Status" in self._client.get_bucket_versioning(Bucket=self.location.bucket)
        return None

    def _has_versions(self, name: str) -> bool:
        if self._is_versioned is None:
            with suppress(FileNotFoundError):
                return str(self._call("head_object", name).get("VersionId", "null")) != "null"
        return bool(self._is_versioned)

    def _versions(self, name: str, *kinds: str) -> list[Any]:
        found = self._list("list_object_versions", name, *kinds)
        return [version for version in found if version["Key"] == self._prefix + name]

    def _delete_versions(self, name: str) -> None:
        try:
            for version in self._versions(name, "Versions", "DeleteMarkers"):
                self._delete_version(name, version["VersionId"])
            left = self._versions(name, "Versions")
        except Locked:
            raise
        except PermissionError as error:
            raise PermissionError(f"{error}; the key must be able to list and delete versions") from error
        if left:
            raise OSError(f"{self.location / name} still has a version after it was deleted")

    def _delete_version(self, name: str, version: str) -> None:
        """Amazon refuses a locked one with 403 and MinIO with 400, so the version itself is asked why."""
        try:
            self._call("delete_object", name, VersionId=version)
        except FileNotFoundError:
            pass
        except ConnectionError:
            raise
        except OSError as error:
            head = {}
            with suppress(OSError):
                head = self._call("head_object", name, VersionId=version)
            if head.get("ObjectLockLegalHoldStatus") == "ON":
                raise Locked(f"{self.location / name} is under a legal hold of the bucket's") from error
            if (until := head.get("ObjectLockRetainUntilDate")) and until.timestamp() > time.time():
                locked = Locked(
                    f"{self.location / name} is locked until {until.astimezone(UTC):%Y-%m-%d %H:%M} UTC"
                )
                locked.until = until.timestamp()
                raise locked from error
            raise

    def _named(self, entries: Iterable[Any]) -> list[str]:
        keys = {entry["Key"] for entry in entries if not entry["Key"].endswith("/")}
        names = (key.removeprefix(self._prefix) for key in keys)
        return sorted(name for name in names if not any(map(is_stray, name.split("/"))))

    @cached_property
    def _client(self) -> Any:
        return client(self.service)

    def _call(self, action: str, name: str, **options: Any) -> Any:
        with as_os_error(self.location / name):
            return getattr(self._client, action)(
                Bucket=self.location.bucket, Key=self._prefix + name, **options
            )

    def _list(self, action: str, start: str, *kinds: str) -> Iterator[Any]:
        with as_os_error(self):
            pages = self._client.get_paginator(action)
            for page in pages.paginate(Bucket=self.location.bucket, Prefix=self._prefix + start):
                for kind in kinds:
                    yield from page.get(kind, ())


class _UnderMarkers(S3Store):
    def _which(self, name: str) -> dict[str, str]:
        if not (versions := self._versions(name, "Versions")):
            raise FileNotFoundError(f"{self.location / name} does not exist")
        return {"VersionId": versions[0]["VersionId"]}


def _parts(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Full parts, then a shorter one, which may be empty."""
    held = bytearray()
    for chunk in chunks:
        rest = memoryview(chunk)
        while rest:
            room = PART - len(held)
            held += rest[:room]
            rest = rest[room:]
            if len(held) == PART:
                yield bytes(held)
                held.clear()
    yield bytes(held)


def _body(part: bytes) -> dict[str, Any]:
    digest = hashlib.md5(part, usedforsecurity=False).digest()
    return {"Body": part, "ContentMD5": base64.b64encode(digest).decode()}
