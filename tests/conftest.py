import pytest
from support import CASES, WORDS, make_tiny_bert


@pytest.fixture(params=CASES, ids=lambda case: case.name)
def case(request):
    """Each estimator for numeric rows, with a way to fit it and to rate it."""
    return request.param


@pytest.fixture(scope="session")
def tiny_bert(tmp_path_factory):
    """A folder with an untrained sequence classifier that knows a few words."""
    folder = tmp_path_factory.mktemp("tiny-bert")
    make_tiny_bert(folder, [word for words in WORDS.values() for word in words])
    return folder
