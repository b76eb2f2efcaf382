"""Splits a folder's training images in two, for choosing settings without its test images.

    python -m benchmarks.data.validation_folder FOLDER OUT

OUT/train and OUT/val get a folder for each class, with copies of the images of FOLDER/train.
"""

import shutil
from pathlib import Path

from benchmarks.recording import argument_parser


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--every", type=int, default=4, help="one image in this many is held out")
    arguments = parser.parse_args()
    for number, image in enumerate(sorted(arguments.folder.glob("train/*/*"))):
        folder = arguments.out / ("train" if number % arguments.every else "val") / image.parent.name
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(image, folder / image.name)


if __name__ == "__main__":
    main()
