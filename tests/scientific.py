"""Arrays as the bytes of TIFF and DICOM files."""

import io

import numpy as np
import pydicom
import tifffile


def tiff(samples, **options):
    tifffile.imwrite(file := io.BytesIO(), samples, metadata=None, **options)
    return file.getvalue()


def dicom(values, shading="MONOCHROME2", dtype="u2", preamble=None, **tags):
    scan = pydicom.Dataset()
    scan.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    scan.set_pixel_data(np.asarray(values, dtype), shading, min(12, 8 * np.dtype(dtype).itemsize))
    scan.update(tags)
    scan.preamble = preamble
    scan.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()
