"""The time and memory of `vlssl inspect` on many files, the first time and the second.

    python -m benchmarks.data.inspect_scale 100000 1000000

The images are distinct 4 × 4 PNG files in 100 classes. They are written to the temporary folder.
"""

import io
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from benchmarks.commands import run_vlssl, use_cache
from benchmarks.recording import Recorder, benchmark_parser

CLASSES = 100
TEST_EVERY = 10  # one in this many of a class's images goes in test/


def write_files(folder: Path, count: int) -> None:
    picture = io.BytesIO()
    Image.new("RGB", (4, 4), "teal").save(picture, "PNG")
    for number in range(count):
        position, label = divmod(number, CLASSES)
        side = "train" if (position + 1) % TEST_EVERY else "test"
        file = folder / side / f"class{label}" / f"{position}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(picture.getvalue() + str(number).encode())  # so that none is a copy


def main() -> None:
    parser = benchmark_parser("data.inspect_scale", __doc__)
    parser.add_argument("files", type=int, nargs="+", help="the sizes to measure")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    recorder = Recorder(options)
    for count in options.files:
        with TemporaryDirectory() as scratch:
            photos = Path(scratch, "photos")
            write_files(photos, count)
            recorder.start_timing()
            trials = []
            for number in range(options.rounds):
                use_cache(Path(scratch, f"cache-{number}"))
                figures: dict[str, float] = {}
                for occasion in ("first", "second"):
                    cost = run_vlssl("inspect", photos)
                    figures |= {f"{occasion}: {name}": value for name, value in cost.items()}
                trials.append(figures)
            recorder.record(f"{count} files", trials)


if __name__ == "__main__":
    main()
