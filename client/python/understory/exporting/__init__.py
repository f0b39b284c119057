"""Turns a fitted model or pipeline, called the *original*, into a *bundle*: the server's files.

bundle.make_bundle runs these stages:

1. original.py unwraps it into steps, trees, wrappers and an ensemble's members (ensembles.py). The
   from_*.py modules read the trees. offsets.py adds any exposure.
2. input_stage.py traces the steps over a sample of rows (tracing.py), which gives a graph of how
   each feature is computed (graph.py). A step is read from its fitted state (numeric.py), run to
   fill in a table (tabulating.py), or followed through its code (own_code/). thresholds.py settles
   the smooth ones, ties.py the last bit of logarithms, and program.py writes the graph as a
   Preprocessing message.
3. output_stage.py and decisions.py add what follows the trees, such as calibration.
4. checks.py compares the result with the original, on the sample and on edge cases (probes.py).
5. proof.py does so again with the real engine, if that is installed.
"""
