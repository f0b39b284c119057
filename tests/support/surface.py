"""The names that users' programs depend on, as this build has them."""

import collections
import functools
import inspect
import re
import typing

import understory
from tests.support.binary import output

MADE_BY_CALLERS = {"AsyncClient", "Client", "Points", "Retry", "Tls"}


@functools.cache
def command_flags():
    """By command, with "" for the program's own."""
    verbs = re.findall(r"^  (\S+) ", output("--help").partition("Commands:")[2], re.MULTILINE)
    helps = {"": output("--help")}
    helps |= {
        verb: output(verb, "--help") + " --help" for verb in verbs[:-2]
    }  # Less help, version.
    return {verb: sorted(set(re.findall(r"--[a-z][a-z-]+", text))) for verb, text in helps.items()}


def metric_labels(server):
    """The names of each metric's labels."""
    labels = collections.defaultdict(set)
    for series in server.metrics():
        labels[series.partition("{")[0]].update(re.findall(r'[{,](\w+)="', series))
    return {name: sorted(names) for name, names in labels.items()}


def _parameters(function):
    names = []
    for name, parameter in inspect.signature(function).parameters.items():
        unpacked = typing.get_args(parameter.annotation) if name == "options" else ()
        names += sorted(unpacked[0].__optional_keys__) if unpacked else [name]
    return [name for name in names if name != "self"]


def python_names():
    """Each function's parameters, and each class's members."""
    names = {}
    for name in understory.__all__:
        thing = getattr(understory, name)
        if not inspect.isclass(thing):
            names[name] = _parameters(thing)
            continue
        ours = [each for each in thing.__mro__ if each.__module__.startswith("understory")]
        members = {key for each in ours for key in vars(each) | inspect.get_annotations(each)}
        names[name] = sorted(key for key in members if not key.startswith("_"))
        for key in [*names[name], "__init__"]:
            is_method = inspect.isfunction(getattr(thing, key, None))
            if is_method and (key != "__init__" or name in MADE_BY_CALLERS):
                names[f"{name}.{key}"] = _parameters(getattr(thing, key))
    return names
