"""Gives each column of the node table its role, and assembles the dataset."""

import numpy as np

from hoplane_engine.arrays import Array
from hoplane_engine.schema import BOOLEANS, Schema, fold
from hoplane_variants.data.dataset import Dataset
from hoplane_variants.errors import DataError, SettingsError, brief
from hoplane_variants.tables import names, targets
from hoplane_variants.tables.edges import read_edges
from hoplane_variants.tables.features import read_features
from hoplane_variants.tables.header import is_value
from hoplane_variants.tables.nodes import NodeTable, read_nodes
from hoplane_variants.tables.options import TableOptions
from hoplane_variants.tables.table import Field, describe, select, select_one


def read_tables(options: TableOptions, needs_labels: bool = True) -> Dataset:
    if not (path := options.nodes or options.features) or not options.edges:
        raise SettingsError("give DATA, or both --nodes FILE and --edges FILE")
    notes: list[str] = []
    table = read_nodes(path, options, notes)
    edge_index = read_edges(options.edges, table, options, notes)
    _refuse_total_row(table, edge_index)

    def chosen(spec: str | None, option: str, home: list[Field]) -> list[Field]:
        return select(spec, option, home or table.main, table.fields) if spec else []

    excluded = chosen(options.exclude_columns, "--exclude-columns", table.features)
    categorical = chosen(options.categorical_columns, "--categorical-columns", table.features)
    named_features = chosen(options.feature_columns, "--feature-columns", table.features)
    label_fields = chosen(options.label_column, "--label-column", table.labels)
    taken = {*table.keys, *excluded, *label_fields, *categorical, *named_features}
    free = [field for field in table.fields if field not in taken]

    masks, split_fields = _split(table, free, options, notes)
    time_field = None
    if options.time_column:
        time_field = select_one(options.time_column, "--time-column", table.main, table.fields)
    free = [field for field in free if field not in (*split_fields, time_field)]
    label_fields = label_fields or _find_label(table, free, needs_labels)
    if label_fields:
        notes.append(f"Labels are {brief([field.name for field in label_fields])}")

    reserved = {*table.keys, *label_fields, *split_fields}
    if clash := [field for field in (*named_features, *categorical) if field in reserved]:
        raise DataError(f"column {clash[0].name!r} is the id, the label or the split: no feature")
    unwanted = {*reserved, *excluded}
    if not named_features:
        label_names = {"label", "labels", *(fold(field.name) for field in label_fields)}
        namesakes = [f for f in free if f not in unwanted and fold(f.name) in label_names]
        if namesakes:
            notes.append(
                f"Not features (named like the label): {brief([f.name for f in namesakes])}"
            )
        unwanted |= {*namesakes, *filter(None, [time_field])}
    candidates = named_features or [*table.main, *table.features]
    x, columns, left_out = read_features(
        [field for field in candidates if field not in unwanted],
        categorical,
        chosen_by_user=bool(named_features),
    )
    for reason, unfit in left_out.items():
        notes.append(f"Not features ({reason}; --feature-columns overrides): {brief(unfit)}")
    return Dataset(
        x=x,
        schema=Schema(columns=tuple(columns)),
        edge_index=edge_index,
        labels=targets.read_label_columns(label_fields, options) if label_fields else None,
        masks=masks,
        ids=table.ids.to_pylist() if table.key else None,
        time=targets.read_time(time_field) if time_field else None,
        directed=False,
        features_are_guessed=not named_features,
        notes=tuple(notes),
    )


def _split(
    table: NodeTable, free: list[Field], options: TableOptions, notes: list[str]
) -> tuple[dict[str, Array], list[Field]]:
    """The masks, and every column that looks like a split: none of them may be a feature."""
    columns = [field for field in free if targets.is_split(field)]
    flags = {mask: field for field in free if (mask := names.mask_named(field.name))}
    flags = flags if flags.keys() - {"val_mask"} else {}  # `is_valid` alone is a feature
    lookalikes = [*columns, *flags.values()]
    if options.split_column:
        columns = [select_one(options.split_column, "--split-column", table.main, table.fields)]
    if len(columns) > 1:
        raise DataError(
            f"several columns look like the split; {describe(columns)}. Pass --split-column"
        )
    if used := columns or list(flags.values()):
        notes.append(f"The split is {brief([field.name for field in used])}")
    if columns:
        return targets.read_split(columns[0]), [*columns, *lookalikes]
    masks = {mask: targets.read_mask(field) for mask, field in flags.items()}
    if masks and "train_mask" not in masks:
        masks["train_mask"] = ~np.any(list(masks.values()), axis=0)
    return masks, lookalikes


def _find_label(table: NodeTable, free: list[Field], required: bool) -> list[Field]:
    in_labels_file = [f for f in free if f in table.labels and not names.is_frame_index(f.name)]
    named = [f for f in in_labels_file or free if names.is_one_of(f.name, names.LABELS)]
    if len(named) == 1 and (named[0].is_list or named[0].distinct != 1):
        return named
    if in_labels_file:
        return in_labels_file
    if not table.main[0].origin.has_header:
        texts = [field for field in free if field.is_text and not _starts_with_number(field)]
        if texts == table.main[-1:]:
            return texts
    if not required and not named:
        return []
    hint = f" ({named[0].name!r} has one class)" if len(named) == 1 else ""
    raise DataError(
        f"cannot tell which column holds the labels{hint}; {describe(table.fields)}. "
        "Pass --label-column, or --labels FILE"
    )


def _starts_with_number(field: Field) -> bool:
    cells = field.values.drop_null()[:20].to_pylist()
    return not cells or any(is_value(cell) and fold(cell) not in BOOLEANS for cell in cells)


def _refuse_total_row(table: NodeTable, edge_index: Array) -> None:
    last = len(table.ids) - 1
    is_total = fold(table.ids[last].as_py()).rstrip(":") in names.TOTALS
    if table.key and is_total and not (edge_index == last).any():
        raise table.key.fault(np.arange(last + 1) == last, "starts a row of totals; remove it")
