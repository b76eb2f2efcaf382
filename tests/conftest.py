from pathlib import Path

import pytest

SHARED = Path(__file__).parents[2] / "shared"


@pytest.fixture(scope="session")
def shared():
    """The folder of real images and features beside the checkout."""
    if not (SHARED / "data").is_dir():
        pytest.skip("needs the real images and features in ../shared, which is absent")
    return SHARED


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("VLSSL_CACHE", str(tmp_path / "vlssl-cache"))


@pytest.fixture(scope="session")
def colour_photos(tmp_path_factory):
    from tiny import write_photos

    return write_photos(tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="session")
def text_model(tmp_path_factory):
    from tiny import tiny_clip

    return tiny_clip(tmp_path_factory.mktemp("clip"))
