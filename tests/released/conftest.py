import shutil
from pathlib import Path

import pytest

pytest.register_assert_rewrite("released.common")

from released.common import STORED, restore  # noqa: E402

import vlssl  # noqa: E402

# A folder that has a model's name is loaded in its place, so commands run on their default encoders offline.
TINY_ENCODERS = {
    "siglip": "siglip",
    "vit": "vit",
    "google/siglip2-base-patch16-224": "google/siglip2-base-patch16-224",
    "facebook/dinov2-small": "facebook/dinov2-small",
    "facebook/vit-mae-base": "vit",
    "openai/clip-vit-base-patch32": "siglip",
    "sentence-transformers/all-MiniLM-L6-v2": "siglip",
}


@pytest.fixture(scope="session")
def tiny_encoders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny-encoders")
    for name, stored in TINY_ENCODERS.items():
        shutil.copytree(STORED / stored, folder / name)
    return folder


def furnish(tiny_encoders):
    """Fills the working folder with the tiny encoders, and with pictures that are mostly one colour.

    photos/ has 4 images in each of red/, green/ and blue/, and 22 in unlabelled/, such as the red r4.png.
    checked/ has 2 other images a class, and more/ has 3 without labels.
    """
    for folder in tiny_encoders.iterdir():
        Path(folder.name).symlink_to(folder)
    restore("photos", "checked", "more")


@pytest.fixture(autouse=True)
def workspace(tiny_encoders, common_cache, tmp_path, monkeypatch):
    home = tmp_path / "home"
    home.mkdir()
    monkeypatch.chdir(home)
    furnish(tiny_encoders)


@pytest.fixture(scope="session")
def fitted_workspace(tiny_encoders, tmp_path_factory):
    home = tmp_path_factory.mktemp("fitted-workspace")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLSSL_CACHE", str(tmp_path_factory.getbasetemp() / "common-cache"))
        patch.chdir(home)
        furnish(tiny_encoders)
        vlssl.fit("photos/", output="colours/", encoders=["siglip"])
    return home


@pytest.fixture
def model(workspace, fitted_workspace):
    """The classifier of the project colours/, which is fitted on photos/."""
    restore("colours", root=fitted_workspace, written_in=fitted_workspace.as_posix())
    return vlssl.load("colours/")
