"""Labelling a project's images by the first letter of their files' names."""

from pathlib import Path

from PIL import Image, PngImagePlugin

import vlssl
from vlssl.project.project import Project
from vlssl.project.state import Answer


def pool_names(letters):
    return [f"unlabelled/{letter}.png" for letter in letters]


def about(project, start, action="label", label=None):
    images = project.data().train
    index = next(i for i in range(len(images)) if Path(images.name(i)).name.startswith(start))
    return Answer(images.digest(index), images.name(index), action, label)


def label(project, batch="", **labels):
    project.record([about(project, start, label=name) for start, name in labels.items()], batch)


def shown(project):
    """The labels that the next fit will read. The page must show the same."""
    found = vlssl.inspect(project.folder, allow_no_classes=True)
    labels = {Path(image.path).stem: image.label for image in found.images if image.split == "train"}
    page = Project(project.folder).data()
    names = [Path(page.train.name(index)).stem for index in range(len(page.train))]
    on_page = [page.classes[number] if number >= 0 else None for number in page.train.labels]
    assert (dict(zip(names, on_page, strict=True)), page.classes) == (labels, found.classes)
    return {name: label for name, label in labels.items() if label}


def table(path, **rows):
    """A table that gives each class one file."""
    path.write_text("path,label\n" + "".join(f"{file},{name}\n" for name, file in rows.items()))
    return path


def edit_tags(path, text):
    """Changes the file, and none of its pixels."""
    tags = PngImagePlugin.PngInfo()
    tags.add_text("Title", text)
    with Image.open(path) as image:
        image.load()
    image.save(path, "PNG", pnginfo=tags)


def move(path, folder):
    folder.mkdir(parents=True, exist_ok=True)
    return path.rename(folder / path.name)
