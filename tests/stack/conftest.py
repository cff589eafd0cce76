import pytest

from tests.stack.staging import staged_run


@pytest.fixture(scope="session", params=["compose stack", "otlp receiver and tail sampling"])
def run(request, tmp_path_factory):
    with staged_run(tmp_path_factory.mktemp("stack"), scraped=request.param == "compose stack") as staged:
        yield staged
