import pytest
from serving import make_model, serving


@pytest.fixture(scope="session")
def model(weft, tmp_path_factory):
    return make_model(tmp_path_factory.mktemp("served"))


@pytest.fixture(scope="module")
def server(model):
    with serving(f"model.path={model}", "serve.max_body_mib=1") as client:
        yield client
