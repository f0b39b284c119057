"""Saves tables as Parquet and Arrow in the ways that users' tools do, and damages them."""

import datetime
import uuid
from decimal import Decimal

import polars
import pyarrow as pa
import pyarrow.parquet as pq


def as_stream(table, path):
    rows = pa.Table.from_pandas(table)
    with pa.ipc.new_stream(str(path), rows.schema) as writer:
        writer.write_table(rows, max_chunksize=70)


def as_spark_folder(table, path):
    """In runs of rows, so that their order stays, each in a folder that says what its race is."""
    runs = (table["race"].fillna("") != table["race"].fillna("").shift()).cumsum()
    for number, rows in table.groupby(runs):
        race = rows["race"].fillna("__HIVE_DEFAULT_PARTITION__").iloc[0].replace("-", "%2D")
        folder = path / f"run={number:03}/race={race}"
        folder.mkdir(parents=True)
        rows.drop(columns="race").to_parquet(folder / "part-0.snappy.parquet", index=False)
    (path / "_SUCCESS").touch()
    (path / "._SUCCESS.crc").write_bytes(b"crc\0")


def as_categories(table):
    return table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))


SAVERS = {
    "pandas": lambda table, path: table.to_parquet(path),
    "indexed": lambda table, path: table.set_axis(table.index.astype(str)).to_parquet(path),
    "categories": lambda table, path: as_categories(table).to_parquet(path, row_group_size=70),
    "nullable": lambda table, path: table.convert_dtypes().to_parquet(path, compression="gzip"),
    "plain": lambda table, path: table.iloc[:, ::-1].to_parquet(
        path, use_dictionary=False, data_page_version="2.0", compression="brotli"
    ),
    "polars": lambda table, path: polars.from_pandas(table).write_parquet(path),
    "polars arrow": lambda table, path: polars.from_pandas(
        table.astype({"race": "category"})
    ).write_ipc(path),
    "feather": lambda table, path: table.to_feather(path),
    "stream": as_stream,
    "spark": as_spark_folder,
}


def damage_row_group(path, group, column):
    metadata = pq.read_metadata(path)
    chunk = metadata.row_group(group).column(metadata.schema.names.index(column))
    with path.open("r+b") as file:
        file.seek(chunk.data_page_offset)
        file.write(b"\xff" * 24)


def columns_to_keep(rows):
    """Cells that a careless copy would change, with a gap in the second row."""
    moment = datetime.datetime(2024, 3, 1, 9, 30, tzinfo=datetime.UTC)
    makers = {
        "wide": (pa.int64(), lambda i: 2**63 - 1 - i),
        "unsigned": (pa.uint64(), lambda i: 2**64 - 1 - i),
        "small": (pa.int8(), lambda i: -(i % 100)),
        "zeros": (pa.string(), lambda i: f"{i:07}"),
        "words": (pa.large_string(), lambda i: ["NA", ' a,"b"\nc ', "Zürich"][i % 3]),
        "kind": (pa.dictionary(pa.int32(), pa.string()), lambda i: "xy"[i % 2]),
        "money": (pa.decimal128(24, 2), lambda i: Decimal(f"12345678901234567890.{i % 10}0")),
        "share": (pa.float32(), lambda i: i + 0.5),
        "flag": (pa.bool_(), lambda i: i % 2 == 0),
        "date": (pa.date32(), lambda i: moment.date()),
        "moment": (pa.timestamp("ns", "Asia/Tokyo"), lambda i: moment),
        "bytes": (pa.binary(), lambda i: b"\xff\0"),
        "uuid": (pa.uuid(), lambda i: uuid.UUID(int=i).bytes),
        "json": (pa.json_(), lambda i: '{"a": "b"}'),
        "items": (pa.list_(pa.int64()), lambda i: [i, None]),
        "place": (
            pa.struct({"x": pa.float64(), "name": pa.string()}),
            lambda i: {"x": 1.5, "name": "é"},
        ),
    }
    return {
        name: pa.array([None if i == 1 else make(i) for i in range(rows)], kind)
        for name, (kind, make) in makers.items()
    }
