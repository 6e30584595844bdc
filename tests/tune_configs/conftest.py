import pytest

from tests.tune_configs.runs import run_here, tiny, write_bars


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def bars(tmp_path_factory):
    return write_bars(tmp_path_factory.mktemp("bars") / "bars.csv")


@pytest.fixture(scope="session")
def search(bars, tmp_path_factory):
    """The tiny search, undisturbed. Tests only read it."""
    return run_here("hyperopt", tiny(bars, tmp_path_factory.mktemp("search") / "run")).succeeded()


@pytest.fixture
def refusal(monkeypatch):
    """Runs a command that must be refused before Ray starts, and returns what it said."""
    monkeypatch.setattr("tune_configs.run.launch.start_ray_here", lambda: pytest.fail("Ray was started"))

    def refuse(flags, name="hyperopt"):
        outcome = run_here(name, flags)
        assert outcome.status == 1
        assert "Traceback" not in outcome.output
        return outcome.output.partition("error: ")[2]

    return refuse
