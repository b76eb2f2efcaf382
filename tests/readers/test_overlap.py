import io
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw, PngImagePlugin
from reading import read_data
from tiny import scene, write_scenes

import vlssl
from vlssl import VlsslError
from vlssl.data.collection import ImageSet
from vlssl.data.overlap import OverlapCounts
from vlssl.data.perceptual_hash import NO_HASH, perceptual_hash
from vlssl.data.stores import Memory
from vlssl.evaluation.folds import joined_groups
from vlssl.readers import checks
from vlssl.readers.copies import copies_of_labelled, near_copies, remember
from vlssl.readers.resolve.overlap import without_overlap


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def image_set(images, labels=None):
    return checks.check(ImageSet.of(Memory(images, "image"), labels))[0]


def with_comment(image):
    info = PngImagePlugin.PngInfo()
    info.add_text("Comment", "edited")
    return encoded(image, pnginfo=info)


def names(images):
    return {"/".join(images.path(index).parts[-2:]) for index in range(len(images))}


@pytest.mark.parametrize(
    "alter",
    [
        with_comment,
        lambda image: image,
        lambda image: encoded(image, "JPEG", quality=80),
        lambda image: encoded(image, "WEBP", quality=90),
        lambda image: encoded(image.resize((64, 64))),
        lambda image: encoded(image.resize((900, 900)), "JPEG"),
    ],
)
def test_a_picture_that_was_saved_again_is_found_with_and_without_its_pixels(alter):
    originals = image_set([encoded(scene(seed)) for seed in range(12)])
    queries = image_set([alter(scene(3)), alter(scene(99))])
    for references in (originals, remember(originals, np.ones(12, bool))):
        assert near_copies(queries, references) == [(queries.digests[0], originals.digests[3])]


def test_a_small_flaw_another_colour_or_another_level_makes_another_picture():
    flawed = scene(0)
    ImageDraw.Draw(flawed).rectangle((60, 60, 63, 63), "black")
    red, green, blue = scene(0).split()
    others = [flawed, Image.merge("RGB", (blue, green, red)), scene(0).point(lambda level: level + 12)]
    assert not near_copies(image_set(others), image_set([scene(seed) for seed in range(12)]))


@pytest.mark.parametrize("count", [4, 60])
@pytest.mark.parametrize("noise", [1, 6])
def test_frames_from_a_fixed_camera_are_no_copies(count, noise):
    rng = np.random.default_rng(0)
    frames = rng.normal(np.asarray(scene(0)), noise, (count + 10, 128, 128, 3)).clip(0, 255).astype(np.uint8)
    frames = image_set([Image.fromarray(frame) for frame in frames])
    train, test = frames.subset(range(count)), frames.subset(range(count, count + 10))
    assert not near_copies(test, train) and not near_copies(test, remember(train, np.ones(count, bool)))


def test_the_hash_that_models_store_does_not_drift():
    x, y = np.mgrid[:64, :64]
    pixels = np.stack([x * y % 251, (x * x + 3 * y) % 256, 4 * y], axis=2).astype(np.uint8)
    now = np.frombuffer(perceptual_hash(Image.fromarray(pixels)), np.uint8)
    stored = np.frombuffer(
        bytes.fromhex("af40e752ab71e8d5cd2d573f50c8b1a3968c60ba6dbf20a39b66f4b6f1277fd57b817a20"), np.uint8
    )
    assert np.bitwise_count(now ^ stored)[:32].sum() <= 2  # rounding differs between machines
    assert np.abs(now[32:].astype(int) - stored[32:]).max() <= 1
    assert perceptual_hash(Image.new("RGB", (9, 9), "teal")) == NO_HASH


@pytest.fixture
def root(tmp_path):
    return write_scenes(tmp_path / "scenes")


def test_training_gives_way_to_validation_and_test_and_validation_to_test(root):
    for name in ("red", "blue"):
        (root / "val" / name).mkdir(parents=True)
    scene(500).save(root / "val/red/v.png")
    shutil.copy(root / "test/blue/0.png", root / "val/blue/v.png")
    shutil.copy(root / "test/red/0.png", root / "train/red/exact.png")
    Image.open(root / "test/red/0.png").save(root / "train/unlabelled/near.jpg", quality=90)
    scene(500).save(root / "train/red/of_val.bmp")

    found = vlssl.inspect(root)
    data = found.data
    assert (len(data.train), len(data.val), len(data.test)) == (12, 1, 4)
    assert found.as_json()["overlap"] == {
        **{"exact_copies": 1, "near_copies": 2, "same_group": 0},
        **{"labelled": 2, "validation_copies": 1, "kept": False},
    }
    assert (
        str(root / "val/red/v.png"),
        "val",
        str(root / "train/red/of_val.bmp"),
        "train",
    ) in found.duplicates
    assert found.skipped[str(root / "train/unlabelled/near.jpg")].startswith("a near copy of a test image")
    assert "Left out 3 training images (2 labelled)" in repr(found)

    unchecked = read_data(root, check_overlap=False)
    assert {"unlabelled/near.jpg", "red/of_val.bmp"} <= names(without_overlap(unchecked, near=False).train)
    kept = without_overlap(unchecked, near=False, keep=True)
    assert kept.fingerprint() == unchecked.fingerprint() and not kept.skipped
    assert "Kept 1 training image" in OverlapCounts.of(kept).sentences()[0]


def test_a_class_whose_labels_are_all_test_images_is_refused_unless_it_is_still_being_labelled(root):
    shutil.copytree(root / "train/red", root / "test/red", dirs_exist_ok=True)
    with pytest.raises(
        VlsslError, match=r"Every labelled image of 'red' overlaps.*0\.png is a copy of a test"
    ):
        read_data(root)
    data = read_data(root, allow_no_classes=True)
    assert data.class_counts(data.train) == {"blue": 4, "red": 0}


def test_groups_on_both_sides_leave_training(lay):
    root = lay(
        "train/ill/patient1/1.png train/ill/patient2/2.png train/well/patient3/3.png "
        "train/well/patient2/4.png test/ill/patient2/5.png test/well/patient4/6.png"
    )
    data = read_data(root)
    assert (
        names(data.train) == {"patient1/1.png", "patient3/3.png"} and OverlapCounts.of(data).same_group == 2
    )
    assert len(read_data(root, group_column="none").train) == 4


def test_batches_that_are_numbered_afresh_in_each_split_are_different_groups(lay):
    folders = [f"{split}/{name}/batch{n}" for split in ("train", "test") for name in "ab" for n in (1, 2)]
    root = lay(" ".join(f"{folder}/{number}.png" for number, folder in enumerate(folders)))
    data = read_data(root)
    assert len(data.train) == 4 and set(data.group_counts(data.test)) == {"test/batch1", "test/batch2"}
    with pytest.raises(VlsslError, match=r"Every training image overlaps.*one side"):
        read_data(root, group_level=1)  # which states that they are groups


def test_a_tables_batches_are_one_set_of_names(lay):
    rows = ["a,train,batch1", "b,train,batch1", "a,train,batch2", "b,test,batch2"]
    table = "path,label,split,batch\n" + "".join(f"{n}.png,{row}\n" for n, row in enumerate(rows))
    root = lay(
        "0.png 1.png 2.png 3.png",
        {"t.csv": table, "u.csv": table.replace("b,train,batch1", "b,train,batch2")},
    )
    assert len(read_data(root / "t.csv").train) == 2
    with pytest.raises(VlsslError, match=r"'b' overlaps.*--group-column none"):
        read_data(root / "u.csv")


def test_a_file_is_decoded_once_and_hashed_only_if_it_is_compared(root, monkeypatch):
    decoded, hashed = [], []
    open_image = checks.open_image
    monkeypatch.setattr(checks, "open_image", lambda *given: decoded.append(1) or open_image(*given))
    monkeypatch.setattr(checks, "perceptual_hash", lambda image: hashed.append(1) or perceptual_hash(image))
    read_data(root)
    read_data(root)
    assert len(decoded) == len(hashed) == 16
    read_data(write_scenes(root.parent / "other", seed=100) / "train")
    assert (len(decoded), len(hashed)) == (28, 24)  # without held-out images, the pool is not hashed


def test_copies_of_a_labelled_image_join_its_group_and_no_other_number_changes():
    pictures = [encoded(scene(seed)) for seed in range(8)]
    images = image_set([*pictures, encoded(scene(1), "JPEG"), pictures[2]], [0, 0, 1, 1, *[-1] * 6])
    groups = np.array([5, 6, 7, 8, 9, 10, 11, 12, 12, 3])
    assert joined_groups(groups, copies_of_labelled(images)).tolist() == [5, 6, 3, 8, 9, 10, 11, 6, 6, 3]
