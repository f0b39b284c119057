"""What calls need to know of a model, read once, since a message's fields are slow to reach."""

from understory.calls.shortcut import Shortcut
from understory.results.common import Version
from understory.results.curves import CurveReader
from understory.v1.batch_pb2 import ColumnRules
from understory.v1.models_pb2 import ColumnInfo, Model


def _flags(column: ColumnInfo) -> bool:
    rules = column.rules
    return ColumnRules.POLICY_FLAG in (rules.missing, rules.unseen, rules.out_of_range)


class Description:
    """Shared among threads and results, so only its shortcuts may change."""

    def __init__(self, message: Model) -> None:
        self.message, self.id = message, message.id
        self.version = Version.of(message.id)
        self.outputs = message.outputs
        self.classes = list(message.classes)
        self.columns = list(message.columns)
        self.owner_flags_rows = any(map(_flags, self.columns))
        self.flags_rows = self.owner_flags_rows or any(
            column.HasField("vocabulary") and not column.rules.unseen for column in self.columns
        )
        self.column_names = names = [column.name for column in self.columns]
        self.features = list(message.features) or names
        # By grouping: what gets a contribution, and which of those have values of their own.
        self.names = {each.name: list(each.names) or names for each in message.groupings}
        self.valued = {each.name: list(each.valued) for each in message.groupings if each.valued}
        self.reader = CurveReader(message)
        self.shortcuts: dict[object, Shortcut] = {}  # See shortcut.key_of.
        # All that a request is made from, and that the arrays for its answers are sized by.
        self.interface = (
            [(column.name, column.kind) for column in self.columns],
            (self.features, message.label.name, self.outputs),
            (sorted(message.backgrounds), message.default_background),
        )
