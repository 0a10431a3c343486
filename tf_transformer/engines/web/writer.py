"""Writing the folder: the model, the files in `site/`, and the two libraries that they import."""

import hashlib
import json
import re
import shutil
import subprocess
from pathlib import Path

from tf_transformer import files
from tf_transformer.engines.saved_model import text
from tf_transformer.engines.tflite import writer as tflite
from tf_transformer.engines.web import page
from tf_transformer.errors import UserError
from tf_transformer.model import Transformer
from tf_transformer.stored import layout
from tf_transformer.stored.model_directory import Description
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
    tflite.write(model, description, directory, quantize, fixed_shapes=True)
    # What follows has no checksums, because users make the page their own.
    shutil.copytree(libraries, directory / "vendor")
    for path in page.FILES:
        shutil.copyfile(path, directory / path.name)
    (directory / "about.html").write_text(page.about(description), "utf-8")
    (directory / "splitting.json").write_text(json.dumps(splitting_rules(description)))
    # For the loading bar. A host that compresses files does not tell their real sizes.
    large = [directory / layout.TFLITE, *directory.glob("vendor/wasm/*.wasm")]
    sizes = {path.name: path.stat().st_size for path in large}
    (directory / "sizes.json").write_text(json.dumps(sizes))


def splitting_rules(description: Description) -> list[tuple[str, str]]:
    """The replacements with which the SavedModel splits sentences, in JavaScript's syntax."""
    rules = text.splitting_rules(description.languages.source, description.vocabulary)
    return [(_for_javascript(pattern), new.replace("\\", "$")) for pattern, new in rules]


def _for_javascript(pattern: str) -> str:
    """RE2 writes categories, scripts and code points otherwise, and lets any sign be escaped."""
    pattern = re.sub(r"\\(\W)", lambda sign: rf"\x{{{ord(sign[1]):x}}}", pattern)
    pattern = re.sub(r"\\p([A-Z])", r"\\p{\1}", pattern)
    return re.sub(r"\\p\{(?=\w{3})", r"\\p{sc=", pattern).replace(r"\x{", r"\u{")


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
