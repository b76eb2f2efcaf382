"""`vlssl.export`. Everything that was asked for is checked before any of it is written."""

from pathlib import Path
from typing import NamedTuple

from vlssl.commands.export.arrays import check_arrays_file, export_arrays
from vlssl.commands.export.graph import Exported, check_onnx_folder, export_onnx
from vlssl.inference.classifier import Classifier
from vlssl.inference.exports import EXPORT_FOLDER
from vlssl.inference.model_folder import model_folder
from vlssl.project.saved_model import Model, as_saved_model
from vlssl.readers.common.sources import Source
from vlssl.runtime import processes
from vlssl.runtime.defaults import DEVICE
from vlssl.runtime.errors import VlsslError
from vlssl.storage.files import Place, as_path


class Export(NamedTuple):
    """What was written. The fields of what was not asked for are None."""

    arrays: Path | None
    images: int | None  # how many the arrays hold
    onnx: Exported | None


def export(
    model: Model,
    *,
    onnx: bool = False,
    output: Place | None = None,
    arrays: Place | None = None,
    data: Source | None = None,
    encoding: str | None = None,
    device: str = DEVICE,
) -> Export:
    """Export a model to ONNX, or its features and probabilities to NumPy, or both.

    Args:
        model: A `Classifier`, or the folder of a model, a fit or a run.
        onnx: Whether to write a graph from pixels to probabilities.
        output: The graph's folder, by default onnx/ in the model's.
        arrays: An .npz file for each image's features and probabilities.
        data: The images for `arrays`, if not those that the model learnt from.
        encoding: That of a table in `data`.
        device: "auto", "cpu", "cuda", "cuda:1" or "mps".
    """
    if not onnx and not arrays:
        raise VlsslError("Say what to export: --onnx, --arrays FILE.npz, or both.")
    if output and not onnx:
        raise VlsslError("-o names the folder for --onnx. The arrays go to the file after --arrays.")
    if data is not None and not arrays:
        raise VlsslError("--data names the images for --arrays. Add that, or remove it.")
    folder = None if output is None else as_path(output)
    file = None if arrays is None else as_path(arrays)
    if onnx:
        if not folder and not isinstance(model, Classifier):
            folder = model_folder(as_path(model)) / EXPORT_FOLDER
        if not folder:
            raise VlsslError("A model in memory has no folder for its graph. Name one as `output`.")
        check_onnx_folder(folder)
    if file:
        check_arrays_file(file)
    saved = as_saved_model(model, device)
    images = export_arrays(saved, file, data, encoding) if file else None
    exported = export_onnx(saved.model, folder) if folder and processes.is_main() else None
    return Export(file, images, exported)
