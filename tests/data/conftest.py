import pytest

from data.errors import DataError
from data.load import load_market
from data.source import Source


@pytest.fixture
def cache_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def load(cache_dir):
    def load(*paths, **options):
        return load_market(Source(paths, cache_dir=cache_dir, **options), feature_set=1)

    return load


@pytest.fixture
def refusal(load):
    """The message that loading ends with."""

    def refusal(*paths, **options):
        with pytest.raises(DataError) as caught:
            load(*paths, **options)
        return str(caught.value)

    return refusal
