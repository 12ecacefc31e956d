"""Runs the default case of each probe of the catalogue's workloads, twice."""

import sys
from pathlib import Path

import tensorflow as tf

from opmatrix.worker.api import Absent
from opmatrix.worker.declare.loader import Loader
from opmatrix.worker.judge.execution import Plan, leaving_no_seed

catalogue = Path(sys.argv[1])
loader = Loader([catalogue])
for name in sys.argv[2:]:
    for probe in (each for each in loader.load(catalogue / "workloads" / name).values() if each.variants):
        variant = probe.variants[0]
        try:
            with leaving_no_seed():
                instance = Plan(variant, variant.dtypes[0], variant.modes[-1]).build()
                instance.call(), instance.call()
        except (tf.errors.OpError, Absent) as error:
            print("stopped", probe.id, type(error).__name__)
        else:
            print("ran", probe.id)
