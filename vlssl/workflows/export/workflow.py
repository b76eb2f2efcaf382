"""Everything that was asked for is checked before any of it is written."""

from pathlib import Path

from vlssl.models.classifier import load
from vlssl.models.storage import EXPORT, model_folder
from vlssl.runtime import processes
from vlssl.runtime.errors import VlsslError
from vlssl.workflows.export.arrays import check_arrays_file, export_arrays
from vlssl.workflows.export.graph import Exported, check_onnx_folder, export_onnx
from vlssl.workflows.survey import open_run


def export_run(
    model: Path,
    onnx: bool,
    output: Path | None,
    arrays: Path | None,
    data: str | None,
    device: str,
    encoding: str | None = None,
) -> tuple[int | None, Exported | None]:
    """How many images the arrays hold, and the graph, as far as each was asked for."""
    if not onnx and not arrays:
        raise VlsslError("Say what to export: --onnx, --arrays FILE.npz, or both.")
    if output and not onnx:
        raise VlsslError("-o names the folder for --onnx. The arrays go to the file after --arrays.")
    if data and not arrays:
        raise VlsslError("--data names the images for --arrays. Add that, or remove it.")
    output = output or model_folder(model) / EXPORT
    if onnx:
        check_onnx_folder(output)
    if arrays:
        check_arrays_file(arrays)
    run = open_run(model, device, load(model, device) if onnx else None)  # a trace cannot load weights
    images = export_arrays(run, arrays, data, encoding) if arrays else None
    return images, export_onnx(run.model, output) if onnx and processes.is_main() else None
