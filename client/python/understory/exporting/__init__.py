"""Turns a fitted model or pipeline, called the *original*, into a *bundle*: the server's files.

bundle.make_bundle runs these stages:

1. original.py unwraps it into steps, trees and wrappers. The from_*.py modules read the trees.
2. input_stage.py traces the steps over a sample of rows (tracing.py), which gives a graph of how
   each feature is computed (graph.py). program.py writes that as a Preprocessing message.
3. output_stage.py and decisions.py add what follows the trees, such as calibration.
4. checks.py compares the result with the original, on the sample and on edge cases (probes.py).
5. proof.py does so again with the real engine, if that is installed.
"""
