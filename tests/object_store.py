"""An S3 stand-in on loopback, with dummy credentials."""

import contextlib

import boto3
import pytest
import s3fs
from moto.server import ThreadedMotoServer


@contextlib.contextmanager
def s3_stand_in(bucket):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()  # A client keeps the address that it first had.
        boto3.client("s3").create_bucket(Bucket=bucket)
        yield
        s3fs.S3FileSystem.clear_instance_cache()
    server.stop()
