"""Reads what an audit delivered, so that two run folders can be compared."""

import json


def files_of(folder):
    """Everything delivered, apart from the timings."""
    files = {str(p.relative_to(folder)): p.read_bytes() for p in [folder / "report.html", *folder.rglob("*.png")]}
    files["report.html"] = files["report.html"].replace(bytes(folder.parents[1]), b"")  # A bench holds its own models.
    results = json.loads((folder / "results.json").read_text().replace(str(folder.parents[1]), ""))
    for attack in results["attacks"].values():
        del attack["prepare_seconds"], attack["invert_seconds"]
    return files, results
