"""Lists a method's options in its docstring, since help() shows them only as **options."""

import inspect
from typing import TypeVar, get_args

Class = TypeVar("Class", bound=type)

# Every option of a method in options.py needs an entry. They are listed in this order.
MEANINGS = {
    "vary": "The columns to vary: a name, a list, or a dict from each name to its limits.",
    "to": "The class that a row should reach.",
    "min_score": "The lowest score that a row should reach.",
    "max_score": "The highest score that a row should reach.",
    "min_prediction": "The lowest prediction that a row should reach.",
    "max_prediction": "The highest prediction that a row should reach.",
    "output": "Which of several outputs those two are about, counted from 0.",
    "alternatives": "How many other ways to look for; 2 by default.",
    "seconds": "How long to search for each row; 1 by default.",
    "count": "The most reasons that a row gets; by default the bundle's number, or 4.",
    "outcome": "The class or output to give reasons for; by default the predicted class.",
    "direction": 'Whether reasons lead "toward" the outcome or "away" from it.',
    "min_size": "The size below which a contribution is no reason.",
    "exclude": "The columns that must not be given as reasons.",
    "method": '"path", or "interventional", which compares each row with a background.',
    "background": "Rows to compare with, or the name of a background in the bundle.",
    "background_weights": "A weight for each of the background's rows.",
    "background_sample": "How many of the background's rows to draw and use.",
    "seed": "The seed of that draw.",
    "unit": 'What contributions add up to, such as "margin", "prediction" or "points".',
    "grouping": 'What gets a contribution: "columns", "features" or a grouping in the bundle.',
    "interactions": '"shapley" or "taylor", for the values of pairs of columns too.',
    "top_pairs": "How many of the strongest pairs to give, in place of all of them.",
    "pair_outputs": "The outputs to give pairs for; by default all.",
    "sparse": "Whether to leave out the columns that no tree uses.",
    "labels": "Each row's label, as an array or the name of a column.",
    "by": "Each row's group, as an array or the name of a column.",
    "weights": "Each row's weight, as an array or the name of a column.",
    "base_margins": "Each row's base margin, as an array or the name of a column.",
    "sequences": "Each row's key, such as a query's id. Rows with one key must be together.",
    "subsequences": "Each row's key within its sequence.",
    "ranks": "Whether to rank the rows within each sequence.",
    "totals": '"sum" or "mean", for totals over each subsequence, or else each sequence.',
    "categorical": "The categorical columns. With neither list, each column's type decides.",
    "continuous": "The continuous columns.",
    "label": "The column to predict.",
    "label_is_class": "Whether a label of numbers holds classes.",
    "training": "For each row, whether it is in the training split; by default all are.",
    "fill": 'What replaces a missing number: "median", "mode", "mean" or "constant".',
    "constants": 'With fill="constant", the value by column; 0 for the others.',
    "flags": "False leaves out the NAME_na features.",
    "normalize": "False leaves continuous columns on their own scale.",
    "pass_missing": "Whether to allow a missing number in a column that had none in training.",
    "min_count": "The fewest training rows that a category needs in order to be kept.",
    "orders": "By column, its categories in their order.",
    "untyped": "Whether text that looks like numbers or booleans is read as those.",
    "targets": "Whether to convert the label's column too.",
    "missing": 'Your own mark for a missing cell, such as -999 or "?", or a list of them.',
    "keep_going": "Whether to report a bad row and go on with the others, instead of raising.",
    "reproducible": "Whether a row must get the same bits alone as in any batch.",
    "progress": "True, False or function(done, total); by default a bar after a second.",
    "timeout": "The seconds that the whole call may take.",
    "metadata": "gRPC metadata for a server, such as x-request-id.",
}


def with_option_help(cls: Class) -> Class:
    """Extends the docstring of each method that takes `**options: Unpack[SomeTypedDict]`."""
    for method in filter(inspect.isfunction, vars(cls).values()):
        if method.__name__.startswith("_") or "options" not in method.__annotations__:
            continue
        [kind] = get_args(method.__annotations__["options"])
        names = sorted(kind.__optional_keys__, key=list(MEANINGS).index)
        lines = "".join(f"\n    {name}: {MEANINGS[name]}" for name in names)
        method.__doc__ = f"{inspect.getdoc(method)}\n\nKeyword Args:{lines}"
    return cls
