"""Each test runs against Hive 4 and Hive 3, in a database and a warehouse of its own."""

import pytest
from engines import Hive, Skep

pytest.register_assert_rewrite("exchange")


@pytest.fixture(scope="session", params=[4, 3], ids="hive{}".format)
def running_hive(request, tmp_path_factory):
    hive = Hive(request.param, tmp_path_factory.mktemp("hive"))
    yield hive
    hive.close()


@pytest.fixture
def hive(running_hive):
    running_hive.use_new_database()
    return running_hive


@pytest.fixture
def skep(tmp_path):
    return Skep(tmp_path / "warehouse")


def pytest_configure(config):
    config.addinivalue_line("markers", "hive4: uses what Hive 3 lacks")


def pytest_collection_modifyitems(items):
    items[:] = [
        item
        for item in items
        if not item.get_closest_marker("hive4") or item.callspec.params["running_hive"] == 4
    ]
