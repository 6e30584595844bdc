import re
from pathlib import Path


def test_the_simulation_pages_example_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    page = (Path(__file__).parents[2] / "docs" / "simulation.md").read_text(encoding="utf-8")
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    assert (names["observation"].shape, names["observations"].shape) == (
        (81,),
        (4096, 81),
    )  # 82 features, less 3 that need a longer file, and 2
