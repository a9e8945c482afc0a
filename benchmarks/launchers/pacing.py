"""A callback that slows a tiny run down, so that it is still training when a signal comes."""

import os
import time

from seedbed.callbacks import Callback, CallbackConfig, LiveRun
from seedbed.config import setting


class Pacing(CallbackConfig):
    file: str = setting("The run is slow while this file exists.")

    def build(self) -> Callback:
        return _Pacing(self.file)


class _Pacing(Callback):
    def __init__(self, file: str) -> None:
        self.file = file

    def on_log(self, run: LiveRun, row: dict) -> None:
        if os.path.exists(self.file):
            time.sleep(2)
