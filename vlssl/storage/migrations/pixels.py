"""How the models and runs that store no conversion turned pixels into RGB. See `data.conversion`."""

# Each deep image was stretched alone, a windowed DICOM too, and all transparency lay over white.
EARLIER_CONVERSION = {
    "integer_scale": None,
    "float_scale": None,
    "contrasting_ground": False,
    "keeps_dicom_window": False,
}
