"""Writing the folder: the model, the files in `site/`, and the two libraries that they import."""

import hashlib
import json
import shutil
import subprocess
from pathlib import Path

from tf_transformer import files
from tf_transformer.errors import UserError
from tf_transformer.formats.tflite.writer import write_fixed_shapes
from tf_transformer.model import Transformer
from tf_transformer.model_directory import CARD, Description
from tf_transformer.text.abbreviations import abbreviations
from tf_transformer.text.paired_vocabulary import PairedVocabulary

_HERE = Path(__file__).parent


def write(
    model: Transformer, description: Description, directory: Path, quantize: str | None
) -> None:
    if isinstance(description.vocabulary, PairedVocabulary):
        raise UserError(
            "The web page reads one SentencePiece model, and OPUS-MT has two and a table. Use "
            "--format=tflite --fixed_shapes with a client of your own."
        )
    libraries = _libraries()
    write_fixed_shapes(model, description, directory, quantize)
    if not description.card:  # The page links to it.
        (directory / CARD).write_text("This model has no card.\n")
    # What follows has no checksums, because users make the page their own.
    words = abbreviations(description.languages.source, description.vocabulary)
    (directory / "abbreviations.json").write_text(json.dumps(words))
    shutil.copytree(libraries, directory / "vendor")
    for path in (_HERE / "site").iterdir():
        shutil.copyfile(path, directory / path.name)


def _libraries() -> Path:
    """LiteRT.js and SentencePiece, as `vendor/` pins them. They are fetched and built once."""
    recipe = sorted((_HERE / "vendor").glob("*.*"))
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in recipe)).hexdigest()[:16]
    if (built := files.cache_directory() / "web" / digest).is_dir():
        return built
    if not (npm := shutil.which("npm")):
        raise UserError("A web export fetches its libraries with npm. Install Node.js 20 or later.")
    built.parent.mkdir(parents=True, exist_ok=True)
    with files.scratch_directory(built.parent) as scratch:
        for path in recipe:
            shutil.copy(path, scratch)
        for arguments in (["ci", "--ignore-scripts", "--no-audit"], ["run", "build"]):
            done = subprocess.run([npm, *arguments], cwd=scratch, capture_output=True, text=True)
            if done.returncode:
                raise UserError(
                    f"The page's libraries could not be built; check that npm reaches its "
                    f"registry. `npm {arguments[0]}` said:\n{done.stderr.strip()[:1000]}"
                )
        if not built.is_dir():  # Unless another process was quicker.
            (scratch / "built").rename(built)
    return built
