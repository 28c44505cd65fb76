import pytest

from tests.inputs.files import Folder
from tests.servers import bucket, s3_endpoint  # noqa: F401 (fixtures)


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path)
