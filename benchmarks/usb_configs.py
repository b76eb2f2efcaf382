"""How many of USB's configs load as recipes, and why the others do not.

    python benchmarks/usb_configs.py USB/config/classic_cv USB/config/classic_cv_imb USB/config/usb_cv

A config loads if it gives a valid recipe. Nothing is downloaded or trained. A refused one is tried again
with data.source set, since vlssl cannot read USB's own files of every data set.
"""

import argparse
import contextlib
import io
import json
from collections import Counter
from pathlib import Path

from vlssl import VlsslError
from vlssl.training.recipe import read_recipe
from vlssl.training.recipe.layers import file_layers, override_layer
from vlssl.training.recipe.usb import translate

OUTCOMES = {"loads": [], "loads with data.source": ["data.source=images"]}


def judge(path):
    """The outcome, with the reason for a refusal or else the keys that are not honoured exactly."""
    for outcome, overrides in OUTCOMES.items():
        try:
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                read_recipe(path, overrides)
        except VlsslError as error:
            reason = str(error).removeprefix("In ").removeprefix(f"{path}, ").partition(". ")[0]
        else:
            return outcome, list(translate([*file_layers(path), override_layer(overrides)]).unhonoured)
    return "refused", [reason]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--output", type=Path, default=Path(__file__).parent / "results" / "usb_configs.json")
    arguments = parser.parse_args()

    by_folder, refusals, unhonoured = {}, Counter(), Counter()
    for folder in arguments.folders:
        outcomes = by_folder[folder.name] = Counter()
        for path in sorted(folder.rglob("*.yaml")):
            outcome, details = judge(path)
            outcomes[outcome] += 1
            (refusals if outcome == "refused" else unhonoured).update(details)
    total = sum(by_folder.values(), Counter())
    if not total:
        parser.error("these folders hold no .yaml file")
    results = {
        "configs": total.total(),
        "share_that_loads": round(1 - total["refused"] / total.total(), 4),
        "outcomes": total,
        "by_folder": by_folder,
        "refusals": dict(refusals.most_common()),
        "keys_not_honoured_exactly": dict(unhonoured.most_common()),
    }
    arguments.output.write_text(json.dumps(results, indent=1) + "\n")
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
