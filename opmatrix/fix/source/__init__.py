"""metalfix: makes TensorFlow programs give the CPU's values on Apple's tensorflow-metal plugin.

Add `import metalfix` to your program, before or after TensorFlow, or run `python -m metalfix train.py`.
Without a Metal GPU it does nothing. It logs one line the first time that it mends each thing, and it raises
CannotMend where it knows of a wrong value that it cannot prevent.

`python -m metalfix --selftest` tries each known fault on this machine.
METALFIX=off switches it off. METALFIX_SKIP=xla,fusion switches off some kinds of mend (see KINDS).

It steps in where Python hands an op, a traced function or a Session's graph to TensorFlow's runtime, and runs
a mended copy. The graphs that your program traces, differentiates and saves are never changed.

`opmatrix fix` wrote this file, and replaces it when run again unless you have edited it. It is under the
MIT licence. It was tested on a simulated and an emulated Metal GPU, and has not yet run on a Mac.
"""
