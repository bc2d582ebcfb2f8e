import itertools

import pytest
from hypothesis import HealthCheck, settings

import dglsess

settings.register_profile(
    "quick", max_examples=25, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def use_temp_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shop_log(tmp_path_factory):
    return dglsess.simulate(tmp_path_factory.mktemp("shop") / "events.csv", sessions=500, items=100, days=10)


@pytest.fixture(scope="session")
def shop(shop_log):
    return dglsess.preprocess(shop_log, shop_log.parent / "dataset", context=["device"])


@pytest.fixture(scope="session")
def run(shop):
    return dglsess.train("hicg", shop, shop.path.parent / "run", epochs=2, batch_size=128, dim=16)


@pytest.fixture
def preprocess_text(tmp_path):
    """Preprocess a log given as its text or bytes."""
    numbers = itertools.count()

    def preprocess(content, name="log.csv", **options):
        path = tmp_path / f"{next(numbers)}-{name}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return dglsess.preprocess(path, **options)

    return preprocess
