"""Importing vlssl changes nothing in the program that imports it, and shows what vlssl offers."""

import pydoc
import subprocess
import sys

import vlssl

# The libraries have effects of their own, so they are imported before the first snapshot.
IMPORT_EVERYTHING = """
import ast, gc, importlib, importlib.util, logging, mimetypes, os, pathlib, random, signal, sys, threading
import warnings

import matplotlib, numpy, torch
from PIL import Image, ImageFile, PngImagePlugin

package = pathlib.Path(importlib.util.find_spec("vlssl").origin).parent
files = sorted(package.rglob("*.py"))
for file in files:
    for statement in ast.parse(file.read_bytes()).body:
        is_import = isinstance(statement, ast.Import | ast.ImportFrom)
        if is_import and "vlssl" not in ast.unparse(statement):
            exec(ast.unparse(statement), {})
assert "vlssl" not in sys.modules

umask_changes = []
os.umask = umask_changes.append


def constants(module):
    return repr({name: value for name, value in vars(module).items() if name.isupper()})


def snapshot():
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    return {
        "Pillow": [constants(module) for module in (Image, ImageFile, PngImagePlugin)],
        "warning filters": list(warnings.filters),
        "environment": dict(os.environ),
        "umask": list(umask_changes),
        "media types": (mimetypes.inited, dict(mimetypes.types_map)),
        "logging": {log.name: log.level for log in loggers if getattr(log, "level", 0)},
        "log handlers": list(logging.root.handlers),
        "signals": [signal.getsignal(number) for number in signal.valid_signals()],
        "threads": threading.active_count(),
        "garbage collection": gc.get_threshold(),
        "module path": list(sys.path),
        "random state": (random.getstate(), numpy.random.get_state()[1].tolist()),
        "torch's random state": torch.get_rng_state().tolist(),
        "numpy errors": numpy.geterr(),
        "torch": (torch.get_num_threads(), torch.get_default_dtype(), torch.get_float32_matmul_precision()),
        "matplotlib": repr(dict.items(matplotlib.rcParams)),
        "cache": os.path.exists(os.environ["VLSSL_CACHE"]),
    }


before = snapshot()
for file in files:
    parts = file.relative_to(package.parent).with_suffix("").parts
    importlib.import_module(".".join(parts).removesuffix(".__init__"))
after = snapshot()
print([name for name in before if before[name] != after[name]])
"""

HELP = """
import sys
import vlssl
from vlssl.cli import app

assert "fit" in dir(vlssl)
app(["--help"], standalone_mode=False)
assert "torch" not in sys.modules
"""

COMMAND_THEN_DECODE = """
import contextlib, io
from PIL import Image
from vlssl.cli import main
from vlssl.data.images import open_image, pixel_count

with contextlib.suppress(SystemExit):
    main(["--version"])
assert pixel_count(b"P4 12000 12000 ") == 12000**2
Image.new("RGB", (4, 4)).save(file := io.BytesIO(), "JPEG", exif=b"Exif\\0\\0II*\\0\\x08\\0\\0\\0\\xff\\xff")
open_image(file.getvalue())
assert pixel_count(b"II*\\0\\xff\\xff\\0\\0") == 0
"""


def python(script):
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def test_no_module_has_an_effect_on_import():
    assert python(IMPORT_EVERYTHING).stdout.strip() == "[]"


def test_the_commands_help_needs_no_torch():
    assert "predict" in python(HELP).stdout


def test_the_command_hides_the_decoders_warnings():
    assert python(COMMAND_THEN_DECODE).stderr == ""


def test_dir_and_help_show_the_public_names():
    assert [name for name in dir(vlssl) if not name.startswith("_")] == sorted(vlssl.__all__)
    text = pydoc.plain(pydoc.render_doc(vlssl))
    for name in vlssl.__all__:
        if isinstance(getattr(vlssl, name), type):
            assert f"class {name}(" in text
        else:
            assert f"\n    {name}(" in text and f"\n    {name} " in vlssl.__doc__
