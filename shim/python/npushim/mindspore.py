"""A step boundary for MindSpore loops that take callbacks. Model.train and Model.fit need none."""

from __future__ import annotations

from typing import Any

from mindspore.train import Callback

import npushim


class StepCallback(Callback):  # type: ignore[misc]
    """Switches the shim on, and ends a step where it stands in the list of callbacks."""

    def __init__(self) -> None:
        super().__init__()
        npushim.init()

    def on_train_step_end(self, run_context: Any) -> None:
        npushim.step()
