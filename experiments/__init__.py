"""The commands behind the docs' figures. Run them from a checkout: `python -m experiments` lists them.

An experiment is a module that registry.py names, such as `default.accuracy`. It declares its cases, the
function that measures one, and its tables (see common/experiment.py). Its result files are under the same
name, in results/default/accuracy/.
"""
