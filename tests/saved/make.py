"""Write the fixtures of the current format version: `PYTHONPATH=tests python tests/saved/make.py`.

It replaces that version's directory, so raise `VERSION` first if the version has been released.
"""

import json
import shutil
from pathlib import Path

from catalogue import MODELS, build_new_rows, compute_outputs, get_fit, simulate_table
from saved.schema import format_schema

from leastwise.serialization.files import VERSION

directory = Path(__file__).parent / f"version{VERSION}"
shutil.rmtree(directory, ignore_errors=True)
(directory / "models").mkdir(parents=True)
(directory / "schema.txt").write_text(format_schema(), encoding="utf-8")
(new := simulate_table(3, seed=1)).write_csv(directory / "new.csv")
lines = []
for name in MODELS:
    fit = get_fit(name)
    fit.save(directory / "models" / f"{name}.json")
    lines.append(json.dumps({"model": name, "answers": compute_outputs(fit, build_new_rows(fit, new))}) + "\n")
(directory / "answers.jsonl").write_text("".join(lines), encoding="utf-8")
