import shutil
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Copies a release, whose runs name their files from its folder, and gives the path of `name`."""

    def copy(name):
        monkeypatch.chdir(shutil.copytree(HERE / Path(name).parts[0], tmp_path / Path(name).parts[0]))
        return tmp_path / name

    return copy
