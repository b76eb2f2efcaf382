"""Draw the sample of PACS (Li, Yang, Song and Hospedales, 2017) on which `shift.py` is judged.

    python -m benchmarks.probe.pacs_sample PACS FOLDER

PACS holds STYLE/CLASS/, as the folder of that name in github.com/MachineLearning2020/Homework3-PACS does. For
each class, FOLDER gets 24 photos in train/, 6 in test/, and 12 images of each other style in shifted_STYLE/.
"""

import random
import shutil
from pathlib import Path

from benchmarks.recording import argument_parser

PARTS = {
    "train": ("photo", slice(24)),
    "test": ("photo", slice(24, 30)),
    "shifted_cartoon": ("cartoon", slice(12)),
    "shifted_painting": ("art_painting", slice(12)),
    "shifted_sketch": ("sketch", slice(12)),
}


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("pacs", type=Path)
    parser.add_argument("folder", type=Path)
    options = parser.parse_args()
    for part, (style, taken) in PARTS.items():
        for of_class in (options.pacs / style).iterdir():
            files = sorted(of_class.iterdir())
            random.Random(0).shuffle(files)
            target = options.folder / part / of_class.name
            target.mkdir(parents=True)
            for file in files[taken]:
                shutil.copy(file, target)


if __name__ == "__main__":
    main()
