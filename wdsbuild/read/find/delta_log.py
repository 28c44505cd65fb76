"""A program that asks `deltalake` for the current version of the table in a folder, and prints it as a pickle.

It runs as a process of its own, because a process that has used the library cannot use it again after a fork.
"""

import pickle
import sys
from urllib.parse import unquote

_HARMLESS_FEATURES = {
    "columnMapping",
    "deletionVectors",
    "timestampNtz",
    "typeWidening",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
}
"""A table may declare these. Where their use would change the rows, it is refused on its own."""


def current_version(folder: str) -> tuple[dict[str, dict[str, object]], list[str]]:
    """The partition values of each file, by its path; and the features in use that only Delta's own reader can read."""
    import pyarrow as pa
    from deltalake import DeltaTable

    table = DeltaTable(folder)
    features = set(table.protocol().reader_features or ())
    unreadable = sorted(features - _HARMLESS_FEATURES)
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        unreadable.append("column mapping")
    if "deletionVectors" in features:
        try:
            has_vectors = any(batch.num_rows for batch in table.deletion_vectors())
        except Exception:  # The folder holds only the log, so a vector in a file of its own is not found.
            has_vectors = True
        if has_vectors:
            unreadable.append("deletion vectors")
    if unreadable:
        return {}, unreadable
    actions = pa.table(table.get_add_actions(flatten=False))
    rows = actions.select([name for name in ("path", "partition") if name in actions.column_names]).to_pylist()
    return {unquote(row["path"]): row.get("partition") or {} for row in rows}, []


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(pickle.dumps(current_version(sys.argv[1])))
    except Exception as error:  # The library's errors have no common base.
        sys.exit(" ".join(str(error).split()))
