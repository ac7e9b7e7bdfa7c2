"""`vestige.load_served`: opens what `harden` delivered."""

import os
from pathlib import Path

from vestige.core.compute import Compute
from vestige.errors import InputError
from vestige.extensions import plugged_in
from vestige.keywords import Plugins
from vestige.serving.folder import DESCRIPTION, read_served
from vestige.serving.module import Served

SERVED = "served"
RECORD = "harden.json"


def load_served(folder: str | os.PathLike[str], *, device: str = "cpu", plugins: Plugins = None) -> Served:
    """Loads the module that `harden` audited and recommends.

    Like importing the model's own file, this can run any code. Load only folders that you trust.

    Args:
        folder: The `out` of `harden`, or the `served` folder in it. Example: `"hardened"`.
        device: Where the model runs. Example: `"cuda"`.
        plugins: The file of a defence of your own that added layers to the model. Example: `["mine.py"]`.

    Returns:
        A module that takes 0-1 NCHW images. It gives labels, with -1 for "unknown", or else probabilities.
        Its `labels` names the class of each output.

    Raises:
        InputError: If the folder holds no recommendation, or the model no longer answers as it did.

    Example:
        >>> served = vestige.load_served("hardened")
        >>> answers = served(images)
    """
    folder = Path(folder).expanduser()
    if not (folder / DESCRIPTION).is_file():
        if not (folder / RECORD).is_file():
            raise InputError(f"{folder} holds no finished result of harden. Give its --out, once it has finished.")
        if not (folder / SERVED).is_dir():
            raise InputError(
                f"{folder} holds no model to serve: harden recommended none, or it was release 0.2.0, which saved "
                f"only the line of code in {RECORD}. Read its report, or run harden again."
            )
        folder /= SERVED
    with plugged_in(plugins):
        return read_served(folder, Compute.choose(device).device)
