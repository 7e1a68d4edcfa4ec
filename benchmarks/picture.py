"""Draw the README's picture: faces against houses, in the preprocessed studyforrest run."""

import base64
import io
import re
from pathlib import Path
from tempfile import TemporaryDirectory

from common import DATA, command
from PIL import Image

if __name__ == "__main__":
    with TemporaryDirectory() as out:
        command("bidsbayes", DATA / "fmri/forrest-objects-preproc", out, "participant", "--contrast=faces=face-house")
        first = re.search(r"base64,([^\"]+)", next(Path(out).glob("sub-*.html")).read_text())[1]
    figure = Image.open(io.BytesIO(base64.b64decode(first)))
    # The first three of the report's five rows.
    figure.crop((0, 0, figure.width, round(0.588 * figure.height))).save(
        Path(__file__).parents[1] / "docs/images/faces.jpg", quality=92, subsampling=0
    )
