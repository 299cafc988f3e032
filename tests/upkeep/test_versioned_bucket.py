import boto3
import pytest
from botocore.client import BaseClient
from botocore.exceptions import ClientError
from support.command import dcbm_command
from support.reviewing import review
from support.s3 import BUCKET, bucket, needs_seaweed, seaweed
from support.tiny import picture, store_dataset

import dcbm
from dcbm.data.images import image_key, read_image
from dcbm.reviews.records import delete_review
from dcbm.store.workspace import open_workspace

pytestmark = pytest.mark.slow

MINE = ["workspace/images/cat.png", "workspace/datasets/coco/2017.json", "elsewhere/datasets/tiny/1.json"]


def every_version(client):
    pages = client.get_paginator("list_object_versions").paginate(Bucket=BUCKET)
    entries = [entry for page in pages for entry in page.get("Versions", []) + page.get("DeleteMarkers", [])]
    return [entry["Key"] for entry in entries]


def test_an_erasure_removes_old_versions_or_fails_and_says_why(tmp_path, monkeypatch):
    needs_seaweed()
    with seaweed(tmp_path) as own_server, bucket(own_server, "workspace") as uri:  # versioning cannot be undone
        store, client = open_workspace(uri), boto3.client("s3")
        client.put_bucket_versioning(Bucket=BUCKET, VersioningConfiguration={"Status": "Enabled"})
        for key in MINE * 2:
            client.put_object(Bucket=BUCKET, Key=key, Body=b'{"mine": true}')
        client.delete_object(Bucket=BUCKET, Key=MINE[1])
        dataset = store_dataset(store, rows=8)
        review(store, "deleted-earlier", picture(seed=7000), case_id="subject 0")
        delete_review(store, "tiny", "deleted-earlier")
        (table,) = (file.key for file in store.files("datasets") if file.name.endswith(".parquet"))
        theirs = {f"workspace/{key}" for key in (table, *map(image_key, dataset.images[:2]))}
        before, command = every_version(client), ["erase", "tiny", "--subject", "subject 0", "--workspace", uri]
        assert dcbm_command(*command, "--dry-run", "--json").json["old_versions"] == 2
        assert every_version(client) == before

        call = BaseClient._make_api_call

        def without_the_right(self, operation, arguments):
            if operation == "DeleteObject" and "VersionId" in arguments:
                raise ClientError({"Error": {"Code": "AccessDenied"}}, operation)
            return call(self, operation, arguments)

        with monkeypatch.context() as patched:
            patched.setattr(BaseClient, "_make_api_call", without_the_right)
            refused = dcbm_command(*command)
        assert (refused.code, refused.out, "s3:DeleteObjectVersion" in refused.err) == (2, "", True)
        assert theirs <= set(every_version(client))

        assert dcbm.erase("tiny", subject="subject 0", workspace=uri).old_versions
        left = every_version(client)
        assert not [key for key in left if key in theirs or "deleted-earlier" in key]
        assert left.count("workspace/datasets/tiny/1.json") == 1
        assert [left.count(key) for key in MINE] == [2, 3, 2]
        assert all(read_image(store, image) for image in dataset.images[2:])
