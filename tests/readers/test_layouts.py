"""Splits and classes in the names of folders and files."""

import pytest
from reading import read_data

from vlssl.readers.classes.names import near_twins
from vlssl.readers.evaluation_data import read_labelled
from vlssl.runtime.errors import VlsslError


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train/train/{}", "test/test/{}"),
        ("training_set/training_set/{}", "test_set/{}"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}"),
        ("a/b/Train Images/{}", "a/b/Test Images/{}"),
        ("train/{}", "test1/{}"),
        ("train2017/{}", "holdout/{}"),
        ("Training/{}", "PublicTest/{}"),
        ("train/Pets/{}", "test/Pets/{}"),
        ("train/images/{}", "test/images/{}"),
        ("{}/train", "{}/test"),
        ("{}", "{}/Testing"),
        ("{0}/{0}_train", "{0}/{0}_test"),
        ("{}_train", "{}_test"),
        ("{}", "test/{}"),
    ],
)
def test_test_images_are_set_apart(put, reading, train, test):
    root = put(
        *(f"{f.format(c)}/{n}.jpg" for f, c, n in zip([train] * 2 + [test] * 2, "xyxy", "1234", strict=True))
    )
    assert reading(root) == "1=x 2=y test:3=x test:4=y"


@pytest.mark.parametrize(
    ("images", "classes", "expected"),
    [
        ("steam_train/1.jpg test_tube/2.jpg", None, "1=steam_train 2=test_tube"),
        ("test1/1.jpg test2/2.jpg", None, "1=test1 2=test2"),
        ("train/1.jpg bus/2.jpg unlabelled/3.jpg", None, "1=train 2=bus 3="),
        ("id/valid/1.jpg id/fake/2.jpg card/3.jpg", None, "1=id 2=id 3=card"),
        ("a_train/x/1.jpg a_train/y/2.jpg a_val/x/3.jpg a_pred/4.jpg", None, "1=x 2=y 4= val:3=x"),
        ("train/x/1.jpg train/y/2.jpg test/images/3.jpg", None, "1=x 2=y"),
        ("train/x/1.jpg train/y/2.jpg test/x/p/3.jpg test/x/q/4.jpg", None, "1=x 2=y test:3=x test:4=x"),
        ("x/1.jpg y/2.jpg No_Label/3.jpg", None, "1=x 2=y 3="),
        ("label/1.jpg no_label/2.jpg", "label,no_label", "1=label 2=no_label"),
        ("pet/cat/1.jpg pet/ape/2.jpg car/old/bus/3.jpg", "cat,bus", "1=cat 2= 3=bus"),
        ("pet/cat/1.jpg car/train/2.jpg", "cat,train", "1=cat 2=train"),
        ("train/a/cat/1.jpg train/b/bus/2.jpg test/a/cat/3.jpg", "cat,bus", "1=cat 2=bus test:3=cat"),
        ("all/cat/1.jpg all/bus/2.jpg test/cat/3.jpg", "cat,bus", "1=cat 2=bus test:3=cat"),
        ("a/cat/1.jpg b/bus/2.jpg b/old/test/cat/3.jpg", "cat,bus", "1=cat 2=bus test:3=cat"),
        ("pet/cat/1.jpg car/bus/2.jpg", None, "1=pet 2=car"),
        ("1/1.jpg 3/2.jpg", "ant,bee,cow", "1=ant 2=cow"),
        ("00/1.jpg 02/2.jpg", "ant,bee,cow", "1=ant 2=cow"),
        ("1/1.jpg 2/2.jpg", "2 ant,1 bee,3 cow", "1=bee 2=ant"),
        ("ant/1.jpg bee/2.jpg", "0 ant,1 bee", "1=ant 2=bee"),
        ("1_star/1.jpg 2_stars/2.jpg", "1 star,2 stars", "1=1 star 2=2 stars"),
        ("n00000007/1.jpg n00000003/2.jpg", "n00000003 ant,n00000007 bee", "1=bee 2=ant"),
        ("cat/1.jpg rat/2.jpg", "cat,bat", "1=cat 2="),
        ("dog.1.jpg 2_Hot_Dog.jpg x.jpg", "dog,hot dog", "2_Hot_Dog=hot dog dog.1=dog x="),
        ("train/cat1.jpg train/dog1.jpg test1/3.jpg", "cat,dog", "cat1=cat dog1=dog"),
        ("unlabelled/cat1.jpg unlabelled/dog1.jpg", "cat,dog", "cat1= dog1="),
        ("catalogue.jpg dogma.jpg", "cat,dog", "catalogue= dogma="),
        ("x/1.jpg x/1_mask.png x/1_Mask_2.png y/2.jpg y/2-seg.png y/mask_2.png", None, "1=x 2=y"),
        ("x/images/1.jpg x/masks/1.png y/images/2.jpg y/masks/2.png", None, "1=x 2=y"),
        ("images/x/1.jpg images/y/2.jpg masks/x/1.png masks/y/2_mask.png", None, "1=x 2=y"),
        ("with_mask/1.jpg no_mask/1.jpg images/1.jpg", None, "1=images 1=no_mask 1=with_mask"),
        ("mask/1.jpg bare/1.jpg mask/2_mask.jpg", None, "1=bare 1=mask 2_mask=mask"),
    ],
)
def test_folders(lay, reading, images, classes, expected):
    assert reading(lay(images), classes=classes) == expected


@pytest.mark.parametrize(
    ("images", "classes", "message"),
    [
        ("1/a.jpg 2/b.jpg", "ant,bee,cow", "from 0 or from 1.*'1 ant'"),
        ("cat.0.jpg cat.1.jpg dog.0.jpg", None, "file names start with cat, dog.*--classes"),
        ("label/a.jpg no_label/b.jpg", None, "'no_label' as unlabelled.*--classes"),
    ],
)
def test_two_readings_are_refused(lay, images, classes, message):
    with pytest.raises(VlsslError, match=message):
        read_data(lay(images), classes=classes)


@pytest.mark.parametrize(
    ("images", "words"),
    [
        ("x/test/1.jpg x/more/2.jpg y/3.jpg", "Took x/test for training images"),
        ("pet/cat/1.jpg pet/dog/2.jpg car/bus/3.jpg", "list them in --classes"),
        ("x/1.jpg x/1_mask.png y/2.jpg", "Skipped 1 (a mask"),
        ("Grey/1.jpg Gray/2.jpg", "'Gray' and 'Grey'"),
        ("x/ y/ 1.jpg", "x (0), y (0)"),
    ],
)
def test_doubts_are_named(lay, images, words):
    assert words in read_data(lay(images)).summary()


def test_near_twins():
    for pair in ("Grey Gray", "Anna's Anna’s", "cat cats", "colour color", "café cafe"):
        assert near_twins(pair.split()), pair
    assert not near_twins(["cat", "bat", "cut", "C", "C++", "class1", "class2", "class11", "horse", "house"])


def test_a_class_table_keeps_its_ids(lay, reading):
    root = lay("7/1.jpg 0/2.jpg", {"names.csv": "id,name\n7,ant\n0,bee\n"})
    assert reading(root, classes=root / "names.csv") == "1=ant 2=bee"


def test_evaluation_reads_file_names(lay):
    assert read_labelled(lay("cat.1.jpg dog.1.jpg"), ["dog", "cat"])[0].labels.tolist() == [1, 0]
