"""A folder on S3, reached only through calls that RunPod's S3 has: no bulk delete, no checksum headers."""

import argparse
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from ops.errors import RunError
from ops.retrying import retried

SCHEME = "s3://"
PART_BYTES = 64 << 20  # RunPod takes 500 MB in one piece at most
LISTING_ATTEMPTS = 3  # RunPod repeats a continuation token while it is still hashing files
CREDENTIALS = "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or name a profile with --s3-profile."
REFUSALS = ("401", "403", "AccessDenied", "InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken")


class StorageError(RunError):
    """S3 could not be reached, or refused."""


class MissingObjectError(StorageError):
    """The bucket answered, and has no such file."""


class Entry(NamedTuple):
    size: int
    version: str  # changes with the content


def add_s3_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("S3").add_argument
    add("--s3-endpoint", metavar="URL", help="(default: AWS_ENDPOINT_URL, the profile's, or Amazon's)")
    add("--s3-profile", metavar="NAME", help="a profile in ~/.aws (default: AWS_PROFILE, or keys in AWS_*)")


def is_s3(location: str) -> bool:
    return location.lower().startswith(SCHEME)


class Bucket:
    """Files are named by their path under the prefix, with forward slashes."""

    def __init__(self, uri: str, endpoint: str | None = None, profile: str | None = None) -> None:
        import boto3  # slow to import, and most runs do without
        from botocore.config import Config

        self.name, *parts = uri[len(SCHEME) :].split("/")
        self.prefix = "/".join(filter(None, parts))
        if not (is_s3(uri) and re.fullmatch(r"\w[\w.-]+", self.name) and self.prefix) or ".." in parts:
            raise RunError(f"{uri} is no folder on S3. Write it like s3://bucket/runs/first.")
        if endpoint and "@" in endpoint:
            raise RunError(f"--s3-endpoint must hold no password. {CREDENTIALS}")
        self.uri = f"{SCHEME}{self.name}/{self.prefix}"
        self._given = endpoint, profile
        config = Config(
            connect_timeout=10,
            read_timeout=60,
            retries={"mode": "standard", "total_max_attempts": 2},
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        with self._explained():
            session = boto3.Session(profile_name=profile)
            self._client = session.client("s3", endpoint_url=endpoint, config=config)
            if region := self.data_center:
                endpoint = self._client.meta.endpoint_url
                self._client = session.client("s3", region, endpoint_url=endpoint, config=config)

    def __reduce__(self) -> tuple[type, tuple[str | None, ...]]:
        """Without the keys: another process finds its own."""
        return Bucket, (self.uri, *self._given)

    @property
    def flags(self) -> list[str]:
        """For a command that is to reach the same bucket."""
        pairs = zip(("--s3-endpoint", "--s3-profile"), self._given, strict=True)
        return [word for flag, value in pairs if value for word in (flag, value)]

    @property
    def data_center(self) -> str | None:
        """RunPod's endpoints name theirs, which is also the region that requests are signed for."""
        found = re.match(r"https://s3api-([a-z0-9-]+)\.runpod\.io", self._client.meta.endpoint_url)
        return found[1].upper() if found else None

    def files(self) -> dict[str, Entry]:
        from botocore.exceptions import PaginationError

        pages = self._client.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=self._key(""))
        with self._explained():
            objects = retried(
                lambda: [item for page in pages for item in page.get("Contents", ())],
                PaginationError,
                lambda _, attempt: 0 if attempt < LISTING_ATTEMPTS else None,
            )
        named = ((item["Key"].removeprefix(self._key("")), item) for item in objects)
        return {
            name: Entry(item["Size"], f"{item.get('ETag')} {item['LastModified']}")
            for name, item in named
            if _is_file_name(name)
        }

    def read(self, name: str, last_bytes: int | None = None) -> bytes:
        part = {"Range": f"bytes=-{last_bytes}"} if last_bytes else {}
        with self._explained(name):
            return self._client.get_object(Bucket=self.name, Key=self._key(name), **part)["Body"].read()

    def download(self, name: str, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._explained(name):
            self._client.download_file(self.name, self._key(name), str(path))

    def upload(self, name: str, file: IO[bytes]) -> None:
        """Returns once the bucket reports a file of the same size."""
        from boto3.s3.transfer import TransferConfig

        size = file.seek(0, 2)
        file.seek(0)
        parts = TransferConfig(PART_BYTES, multipart_chunksize=PART_BYTES, use_threads=size > PART_BYTES)
        with self._explained(name):
            self._client.upload_fileobj(file, self.name, self._key(name), Config=parts)
            stored = self._client.head_object(Bucket=self.name, Key=self._key(name))["ContentLength"]
        if stored != size:
            raise StorageError(f"{self.uri}/{name} arrived with {stored} of its {size} bytes.")

    def delete(self, name: str) -> None:
        with self._explained(name):
            self._client.delete_object(Bucket=self.name, Key=self._key(name))

    def _key(self, name: str) -> str:
        return f"{self.prefix}/{name}"

    @contextmanager
    def _explained(self, name: str = "") -> Iterator[None]:
        from boto3.exceptions import Boto3Error
        from botocore import exceptions
        from s3transfer.exceptions import S3DownloadFailedError

        try:
            yield
        except exceptions.ClientError as error:
            code = error.response["Error"].get("Code")  # its message may quote the key
            if code in ("404", "NoSuchKey") and name:
                raise MissingObjectError(f"{self.uri}/{name} is missing.") from None
            advice = f"Check the keys and what they may do. {CREDENTIALS}" if code in REFUSALS else ""
            advice = "Check the bucket's name and --s3-endpoint." if code == "NoSuchBucket" else advice
            raise StorageError(
                f"{self.uri} answered {code} to {error.operation_name}. {advice or 'Try again later.'}"
            ) from None
        except (exceptions.NoCredentialsError, exceptions.PartialCredentialsError):
            raise StorageError(f"There are no credentials for {self.uri}. {CREDENTIALS}") from None
        except exceptions.ProfileNotFound as error:
            raise StorageError(f"{error}. Check --s3-profile, AWS_PROFILE and ~/.aws/config.") from None
        except (exceptions.BotoCoreError, Boto3Error, S3DownloadFailedError, ValueError) as error:
            # A header that cannot be sent is quoted whole, with the key or the session token in it.
            is_header = "Invalid header value" in str(error)
            cause = "a key or a token holds a line break" if is_header else str(error).rstrip(".")
            raise StorageError(
                f"Cannot reach {self.uri} ({cause}). Check --s3-endpoint and the network."
            ) from None


def _is_file_name(name: str) -> bool:
    """RunPod lists folders too; and a name must stay inside the folder that it is downloaded to."""
    path = PurePosixPath(name)
    return bool(name) and not (name.endswith("/") or path.is_absolute() or ".." in path.parts)
