"""Run each fault's script on a fresh copy of Apple's plugin, and print JSON.

With --remedies, each also runs with its remedy. Only metalfix.py needs to be importable.
"""

import contextlib
import ctypes
import json
import os
import re
import sys
from unittest import mock

import tensorflow as tf
from metalfix import FAULTS, FROM_ITS_CELL, ON_THE_CPU, WITHOUT_THE_PASS

standin = ctypes.CDLL(os.environ["OPMATRIX_STANDIN"] + "/tensorflow-plugins/libopmatrix_standin.so")
standin.opmatrix_take_events.restype = ctypes.c_char_p
CELLS = r"tf.keras.layers.RNN(tf.keras.layers.\1Cell(\2)\3)"
REMEDIES = {
    ON_THE_CPU: lambda source: run(source, tf.device("/CPU:0")),
    WITHOUT_THE_PASS: lambda source: run(source, mock.patch.dict(os.environ, TURN_OFF_REMAPPER="1")),
    FROM_ITS_CELL: lambda source: run(
        re.sub(r"tf.keras.layers.(LSTM|GRU)\((.*?)(, return_state=True)?\)", CELLS, source)
    ),
}


def run(source, setting=None):
    standin.opmatrix_tell_emulator(b"restart")
    standin.opmatrix_take_events()
    error = None
    try:
        with setting or contextlib.nullcontext():
            exec(source, {})
    except Exception as raised:
        error = f"{type(raised).__name__}: {raised}"
    events = map(json.loads, standin.opmatrix_take_events().splitlines())
    return {"error": error, "events": [event for event in events if event["event"] in ("finding", "gap")]}


runs = {fault.id: {"plain": run(fault.source)} for fault in FAULTS}
for fault in FAULTS:
    if fault.remedy in REMEDIES and "--remedies" in sys.argv:
        runs[fault.id]["remedied"] = REMEDIES[fault.remedy](fault.source)
print(json.dumps(runs))
