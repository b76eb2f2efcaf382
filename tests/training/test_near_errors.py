"""`teacher.errors=near`: the same wrong labels, whatever text the student is given."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from tiny import tiny_recipe

from vlssl.data.batches import Stream, generator
from vlssl.data.collection import Data, ImageSet
from vlssl.data.stores import Memory
from vlssl.objective.teachers import synthetic_labels
from vlssl.storage.files import write_json
from vlssl.storage.migrations.settings import current_revision
from vlssl.storage.run_folder import RECORD, read_record
from vlssl.studies.plan import read_study
from vlssl.text.models import embed_texts
from vlssl.training.hidden_labels import Split
from vlssl.training.precomputed import TEACHER_TABLE, frozen_teacher, text_bank
from vlssl.training.recipe.layers import Layer
from vlssl.training.recipe.settings import TeacherSettings, TextSettings

RELEASED_RUN = Path(__file__).parents[1] / "fixtures" / "format_1" / "run"
CLASSES = ["red", "green", "blue", "photo", "red photo", "green photo", "blue photo", "red green"]
TRUTH = torch.arange(80).numpy() % len(CLASSES)
TEACHER = TeacherSettings(kind="synthetic", accuracy=0.2, errors="near")


def begin(folder, text, released=False, teacher=TEACHER):
    """Record the run, as today or as the last release did."""
    record = read_record(RELEASED_RUN)
    record["recipe"]["text"] = text.model_dump()
    record["recipe"]["teacher"] = teacher.model_dump()
    if not released:
        record["recipe"]["data"]["all_labels"] = False
        record["settings_revision"] = current_revision()
    folder.mkdir()
    write_json(folder / RECORD, record)


def taught(folder, text):
    """The teacher's labels, and the student's bank."""
    pool = ImageSet.of(Memory([b"%d" % n for n in range(len(TRUTH))], "pool"))
    data = Data(CLASSES, {}, pool, pool.subset([]), pool.subset([]))
    bank = text_bank(text, 0, data, folder)
    recipe = tiny_recipe("photos", folder).model_copy(update={"teacher": TEACHER})
    teacher = frozen_teacher(recipe, Split(data, TRUTH, pool, TRUTH), folder, bank, None)
    return teacher.table.argmax(1).tolist(), bank


def nearest_in(bank):
    return synthetic_labels(TRUTH, len(CLASSES), 0.2, "near", bank, generator(0, Stream.TEACHER)).tolist()


@pytest.mark.parametrize("wording", [{}, {"shuffle": True}, {"prompt": "this is a {} of a"}])
def test_the_errors_follow_the_plain_names(wording, text_model, tmp_path):
    text, folder = TextSettings(model=text_model, **wording), tmp_path / "run"
    begin(folder, text)
    labels, bank = taught(folder, text)
    assert labels == nearest_in(embed_texts(text_model, CLASSES))
    assert (labels != nearest_in(bank)) == bool(wording)
    assert load_file(folder / TEACHER_TABLE)["rows"].tolist() == labels


def test_a_stored_run_resumes_with_the_errors_of_its_own_bank(text_model, tmp_path):
    text, folder = TextSettings(model=text_model, shuffle=True), tmp_path / "run"
    begin(folder, text, released=True)
    labels, bank = taught(folder, text)
    assert labels == nearest_in(bank) != nearest_in(embed_texts(text_model, CLASSES))


def test_a_study_over_text_models_gives_all_the_same_errors(text_model, siglip, tmp_path):
    settings = {"teacher": TEACHER.model_dump(exclude_defaults=True)}
    variants = {"a": {"text.model": text_model}, "b": {"text.model": siglip}}
    study = {"recipe": "digits_small", "seeds": [0], "settings": settings, "variants": variants}
    runs = read_study(Layer("the study", study)).runs
    assert [run.recipe.text.model for run in runs] == [text_model, siglip]
    for run in runs:
        begin(tmp_path / run.variant, run.recipe.text, teacher=run.recipe.teacher)
        assert taught(tmp_path / run.variant, run.recipe.text)[0] == nearest_in(
            embed_texts(text_model, CLASSES)
        )
