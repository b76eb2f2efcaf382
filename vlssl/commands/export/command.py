"""Everything that was asked for is checked before any of it is written."""

from pathlib import Path
from typing import NamedTuple

from vlssl.commands.export.arrays import check_arrays_file, export_arrays
from vlssl.commands.export.graph import Exported, check_onnx_folder, export_onnx
from vlssl.inference.classifier import Classifier, load
from vlssl.inference.model_folder import EXPORT, model_folder
from vlssl.readers.finding import Source
from vlssl.reports.survey import Model, as_run, open_run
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
    """Export a model to ONNX in the folder `output`, or features and probabilities to the file `arrays`."""
    if not onnx and not arrays:
        raise VlsslError("Say what to export: --onnx, --arrays FILE.npz, or both.")
    if output and not onnx:
        raise VlsslError("-o names the folder for --onnx. The arrays go to the file after --arrays.")
    if data is not None and not arrays:
        raise VlsslError("--data names the images for --arrays. Add that, or remove it.")
    folder, file = (None if own is None else as_path(own) for own in (output, arrays))
    if onnx:
        if not folder and not isinstance(model, Classifier):
            folder = model_folder(as_path(model)) / EXPORT
        if not folder:
            raise VlsslError("A model in memory has no folder for its graph. Name one as `output`.")
        check_onnx_folder(folder)
    if file:
        check_arrays_file(file)
    if onnx and not isinstance(model, Classifier):  # a trace cannot load weights
        run = open_run(as_path(model), device, load(as_path(model), device))
    else:
        run = as_run(model, device)
    images = export_arrays(run, file, data, encoding) if file else None
    return Export(file, images, export_onnx(run.model, folder) if folder and processes.is_main() else None)
