import pytest
from labelling import pool_names

from vlssl.project.project import Project


@pytest.fixture
def source(put):
    return put("cat/a.png", "dog/b.png", *pool_names("cde"))


@pytest.fixture
def project(source, tmp_path):
    """On photos/, where a is a cat, b is a dog, and c, d and e are unlabelled."""
    return Project.create(tmp_path / "run", source)
