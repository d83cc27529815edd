"""The places of a program's int64 words, which `program` writes and the layer kernel reads."""

# These start a program. Each product follows: its own words, then its panels'.
WIDTH, TABLE_FORMAT, OPERAND, OUT_FORMAT, MODE, MEAN, PARTS, OWN_COLUMN, ATTENTION = range(9)
TILE_STRIDE, STEPS, WIDE_FLOATS, TRANSPOSED_BYTES, SKIPS_ZEROS, HEADER_WORDS = range(9, 15)
END, OUTPUTS, RELU, ROW_STEPS, ROW_STEPS_START, RESIDUAL, SPARSE_INPUTS, DENSE_WORDS = range(8)
START, DEPTH, FIRST_INPUT, FIRST_OUTPUT, PANEL_WORDS = range(5)

# The weights start with these for each part of the aggregate.
OWN_WEIGHT, REDUCTION_WEIGHT, SLOPE, PART_FLOATS = range(4)
