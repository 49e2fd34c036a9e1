import pytest

pytest.register_assert_rewrite("runs", "jobs", "suites")

from runs import write_inputs  # noqa: E402


@pytest.fixture(autouse=True)
def inputs(in_scratch):
    write_inputs()
