from functools import partial

import pytest
from training.runs import write_corpus, write_recipe


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    return write_corpus(tmp_path_factory.mktemp("corpora") / "first")


@pytest.fixture
def recipe(tmp_path, table):
    """Writes a recipe that trains a tiny model on `table` into tmp_path/model, with any other keys."""
    return partial(write_recipe, tmp_path, train=[str(table)])
