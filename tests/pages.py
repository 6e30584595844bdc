"""The examples in the manual."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def examples(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
