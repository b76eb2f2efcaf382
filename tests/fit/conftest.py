import pytest
from tiny import tiny_siglip, tiny_vit, write_photos

from vlssl.probe import embed


@pytest.fixture(scope="session")
def siglip(tmp_path_factory):
    return tiny_siglip(tmp_path_factory.mktemp("siglip"))


@pytest.fixture(scope="session")
def vit(tmp_path_factory):
    return tiny_vit(tmp_path_factory.mktemp("vit"))


@pytest.fixture
def photos(tmp_path):
    """Three classes with 3 labelled, 2 test and 4 unlabelled images each."""
    return write_photos(tmp_path / "photos", train=3, test=2, unlabelled=4)


@pytest.fixture
def embedded(monkeypatch):
    """The name of the encoder, once for each image that has gone through one."""
    names, encode = [], embed._encode

    def counting(encoder, network, views):
        names.extend(encoder.name for view in views if view is not None)
        return encode(encoder, network, views)

    monkeypatch.setattr(embed, "_encode", counting)
    return names
