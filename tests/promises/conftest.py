import pytest
from releases import RELEASES, unpack


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def release(request, tmp_path):
    """Each release's folder in turn, with a copy of what it stored as the working folder."""
    unpack(request.param, tmp_path)
    return request.param
