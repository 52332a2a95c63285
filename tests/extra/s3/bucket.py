"""Reads and changes the test bucket with boto3, independently of rainband's S3 client.

Usage: bucket.py COMMAND PREFIX [FOLDER]
"""

import contextlib
import os
import sys
from pathlib import Path

import boto3
from botocore.config import Config

BUCKET = "tests"
command, prefix = sys.argv[1:3]
s3 = boto3.client(
    "s3",
    endpoint_url=os.environ["ENDPOINT"],
    verify=os.environ["CA"],
    region_name="us-east-1",
    aws_access_key_id="rainband",
    aws_secret_access_key="rainband-secret",
    config=Config(proxies={}),
)


def keys():
    pages = s3.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=prefix)
    return [found["Key"] for page in pages for found in page.get("Contents", [])]


def uploads():
    """Returns the unfinished multipart uploads below the prefix. MinIO cannot filter them by prefix itself."""
    found = s3.list_multipart_uploads(Bucket=BUCKET).get("Uploads", [])
    return [{"Key": one["Key"], "UploadId": one["UploadId"]} for one in found if one["Key"].startswith(prefix)]


match command:
    case "create":
        with contextlib.suppress(s3.exceptions.BucketAlreadyOwnedByYou):
            s3.create_bucket(Bucket=BUCKET)
    case "fetch":
        for key in keys():
            path = Path(sys.argv[3], key.removeprefix(prefix))
            path.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(s3.exceptions.NoSuchKey):
                path.write_bytes(s3.get_object(Bucket=BUCKET, Key=key)["Body"].read())
    case "put":
        for path in Path(sys.argv[3]).rglob("*.*"):
            s3.put_object(Bucket=BUCKET, Key=f"{prefix}{path.relative_to(sys.argv[3])}", Body=path.read_bytes())
    case "remove":
        for key in keys():
            s3.delete_object(Bucket=BUCKET, Key=key)
    case "parts":
        for upload in uploads():
            with contextlib.suppress(s3.exceptions.NoSuchUpload):
                print(len(s3.list_parts(Bucket=BUCKET, **upload).get("Parts", [])))
    case "occupy":
        for upload in uploads():
            s3.put_object(Bucket=BUCKET, Key=upload["Key"], Body=b"another's")
    case "abort":
        for upload in uploads():
            s3.abort_multipart_upload(Bucket=BUCKET, **upload)
    case _:
        sys.exit(f"there is no command {command}")
