"""How many of USB's configs load as recipes, and why the others do not.

    python -m benchmarks.usb.configs USB/config/classic_cv USB/config/classic_cv_imb USB/config/usb_cv

A config loads if it gives a valid recipe. Nothing is downloaded or trained. A refused one is tried again
with data.source set, since vlssl cannot read USB's own files of every data set.
"""

import io
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path

from benchmarks.recording import Recorder, benchmark_parser
from vlssl import VlsslError
from vlssl.training.recipe import read_recipe
from vlssl.training.recipe.layers import file_layers, override_layer
from vlssl.training.recipe.usb import translate

ATTEMPTS = {"load": [], "load with data.source": ["data.source=images"]}  # the overrides for each outcome
REFUSED = "refused"


def try_config(path: Path) -> tuple[str, list[str]]:
    """The outcome, with the reason for a refusal or else the keys that are not honoured exactly."""
    for outcome, overrides in ATTEMPTS.items():
        try:
            with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
                read_recipe(path, overrides)
        except VlsslError as error:
            reason = str(error).removeprefix("In ").removeprefix(f"{path}, ").partition(". ")[0]
        else:
            return outcome, list(translate([*file_layers(path), override_layer(overrides)]).unhonoured)
    return REFUSED, [reason.replace(str(path), path.name)]


def main() -> None:
    parser = benchmark_parser("usb.configs", __doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    options = parser.parse_args()
    paths = [path for folder in options.folders for path in sorted(folder.rglob("*.yaml"))]
    if not paths:
        parser.error("These folders hold no .yaml file.")
    recorder = Recorder(options)

    outcomes: Counter[str] = Counter()
    refusals: Counter[str] = Counter()
    unhonoured: Counter[str] = Counter()
    for path in paths:
        outcome, details = try_config(path)
        outcomes[outcome] += 1
        (refusals if outcome == REFUSED else unhonoured).update(details)
    recorder.record(
        ", ".join(folder.name for folder in options.folders),
        [{"configs": len(paths), **outcomes}],
        refusals=dict(refusals.most_common()),
        keys_not_honoured_exactly=dict(unhonoured.most_common()),
    )


if __name__ == "__main__":
    main()
