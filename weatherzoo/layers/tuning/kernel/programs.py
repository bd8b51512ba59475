"""Earth attention as Triton programs, which read and write tokens in the order of the grid.

A program owns one window type, one head and a tile of `TILE` places. It looks its bias and mask up
once, keeps them in registers, and walks through the windows round the circle of latitude. It meets
all the window's places in a few parts, because a Triton tensor's sizes must be powers of two.

The backward pass works the attention's weights out again. It uses no atomic addition, so its
results are repeatable. Logits are in units of log 2 throughout, which saves a multiplication.

The arguments that the programs share, with `tables.py` for the index tables:

    qkv          (batch, QKV_ROWS, 3 × dim), whose rows are the tokens and any padding token
    out          (batch, TOKENS, dim)
    log_sums     (batch, WINDOWS, TYPES, HEADS, PLACES): the logarithm of each softmax's sum
    table        (TYPES, HEADS, BIAS_ROWS): the Earth position bias
    first, last  the longitude windows to walk through, which share the mask of `group`
"""

# Triton collects tensors by adding to an empty tuple, which mypy takes for a change of type.
# mypy: disable-error-code="assignment"

import triton
import triton.language as tl

LOG2_E = tl.constexpr(1.4426950408889634)
EXCLUDED = tl.constexpr(-1e30)  # the bias of a masked pair; finite, so that no row gives NaN
IS_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)

# Triton would otherwise compile anew for some values of these, and run code that was never checked.
program = triton.jit(do_not_specialize=["batch", "group", "first", "last"])


@program
def forward(
    qkv: tl.tensor,
    out: tl.tensor,
    log_sums: tl.tensor,
    table: tl.tensor,
    bias_rows: tl.tensor,
    regions: tl.tensor,
    query_tokens: tl.tensor,
    key_tokens: tl.tensor,
    group: tl.tensor,
    first: tl.tensor,
    last: tl.tensor,
    TOKENS: tl.constexpr,
    QKV_ROWS: tl.constexpr,
    WINDOWS: tl.constexpr,
    TYPES: tl.constexpr,
    HEADS: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    PLACES: tl.constexpr,
    TILE: tl.constexpr,
    BIAS_ROWS: tl.constexpr,
    SOFT_MASK: tl.constexpr,
) -> None:
    """Write `out` and `log_sums` for a tile of queries, in one sample."""
    DIM: tl.constexpr = HEADS * HEAD_SIZE
    sample, kind, head, tile = _own_share(TYPES, HEADS, PLACES, TILE)
    table += (kind * HEADS + head) * BIAS_ROWS
    regions += (group * TYPES + kind) * PLACES
    qkv += sample * QKV_ROWS * 3 * DIM + head * HEAD_SIZE
    out += sample * TOKENS * DIM + head * HEAD_SIZE

    parts = _parts(PLACES)
    biases = ()
    for at in tl.static_range(len(parts)):
        bias = _bias(
            table, bias_rows, regions, tile[:, None], parts[at][None, :], PLACES, SOFT_MASK
        )
        biases += (bias,)

    for window in range(first, last):
        slots = (window * TYPES + kind) * PLACES
        own = _tokens(query_tokens + slots, tile, PLACES)
        query = _load(qkv, own, 3 * DIM, HEAD_SIZE)
        others, logits = (), ()
        highest = tl.full((TILE,), 2 * EXCLUDED, tl.float32)
        for at in tl.static_range(len(parts)):
            others += (_tokens(key_tokens + slots, parts[at], PLACES),)
            key = _load(qkv + DIM, others[at], 3 * DIM, HEAD_SIZE)
            logits += (_logits(query, key, biases[at], HEAD_SIZE),)
            highest = tl.maximum(highest, tl.max(logits[at], 1))

        mixed, total = tl.zeros(query.shape, tl.float32), tl.zeros((TILE,), tl.float32)
        for at in tl.static_range(len(parts)):
            weights = tl.exp2(logits[at] - highest[:, None])
            total += tl.sum(weights, 1)
            mixed = _product(weights, _load(qkv + 2 * DIM, others[at], 3 * DIM, HEAD_SIZE), mixed)
        _store(out, own, mixed * (1 / total)[:, None], DIM, HEAD_SIZE)
        sums = (((sample * WINDOWS + window) * TYPES + kind) * HEADS + head) * PLACES
        tl.store(log_sums + sums + tile, highest + tl.log2(total), tile < PLACES)


@program
def query_gradients(
    qkv: tl.tensor,
    out: tl.tensor,
    log_sums: tl.tensor,
    of_out: tl.tensor,
    means: tl.tensor,
    of_qkv: tl.tensor,
    of_pairs: tl.tensor,
    table: tl.tensor,
    bias_rows: tl.tensor,
    regions: tl.tensor,
    query_tokens: tl.tensor,
    key_tokens: tl.tensor,
    batch: tl.tensor,
    group: tl.tensor,
    first: tl.tensor,
    last: tl.tensor,
    TOKENS: tl.constexpr,
    QKV_ROWS: tl.constexpr,
    WINDOWS: tl.constexpr,
    TYPES: tl.constexpr,
    HEADS: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    PLACES: tl.constexpr,
    TILE: tl.constexpr,
    BIAS_ROWS: tl.constexpr,
    SOFT_MASK: tl.constexpr,
    PAIRS: tl.constexpr,
) -> None:
    """Write the gradients of a tile of queries and of their bias, in all samples.

    `means` has the shape of `log_sums`. For each query, it gets the weighted mean of the gradients
    of its weights, which `key_gradients` reads. `of_pairs` is (group, PAIRS, *table.shape), and
    gets the bias's gradient for each of the pairs of places that share a row of the table.
    """
    DIM: tl.constexpr = HEADS * HEAD_SIZE
    _, kind, head, tile = _own_share(TYPES, HEADS, PLACES, TILE)
    table += (kind * HEADS + head) * BIAS_ROWS
    regions += (group * TYPES + kind) * PLACES

    parts = _parts(PLACES)
    biases, of_biases = (), ()
    for at in tl.static_range(len(parts)):
        bias = _bias(
            table, bias_rows, regions, tile[:, None], parts[at][None, :], PLACES, SOFT_MASK
        )
        biases += (bias,)
        of_biases += (tl.zeros(bias.shape, tl.float32),)

    for step in range(batch * (last - first)):
        sample, window = tl.cast(step // (last - first), tl.int64), first + step % (last - first)
        slots = (window * TYPES + kind) * PLACES
        sums = (((sample * WINDOWS + window) * TYPES + kind) * HEADS + head) * PLACES
        in_qkv = sample * QKV_ROWS * 3 * DIM + head * HEAD_SIZE
        in_out = sample * TOKENS * DIM + head * HEAD_SIZE

        own = _tokens(query_tokens + slots, tile, PLACES)
        query = _load(qkv + in_qkv, own, 3 * DIM, HEAD_SIZE)
        of_mixed = _load(of_out + in_out, own, DIM, HEAD_SIZE)
        mixed = _load(out + in_out, own, DIM, HEAD_SIZE)
        mean = tl.sum(mixed.to(tl.float32) * of_mixed.to(tl.float32), 1)
        tl.store(means + sums + tile, mean, tile < PLACES)
        log_sum = tl.load(log_sums + sums + tile, tile < PLACES, 0.0)

        of_query, updated = tl.zeros(query.shape, tl.float32), ()
        for at in tl.static_range(len(parts)):
            others = _tokens(key_tokens + slots, parts[at], PLACES)
            key = _load(qkv + in_qkv + DIM, others, 3 * DIM, HEAD_SIZE)
            value = _load(qkv + in_qkv + 2 * DIM, others, 3 * DIM, HEAD_SIZE)
            weights = tl.exp2(_logits(query, key, biases[at], HEAD_SIZE) - log_sum[:, None])
            of_logits = weights * (_product(of_mixed, tl.trans(value), None) - mean[:, None])
            of_query = _product(of_logits, key, of_query)
            updated += (of_biases[at] + of_logits,)
        of_biases = updated
        _store(of_qkv + in_qkv, own, of_query * HEAD_SIZE**-0.5, 3 * DIM, HEAD_SIZE)

    for at in tl.static_range(len(parts)):
        queries, keys = tile[:, None], parts[at][None, :]
        is_pair = (queries < PLACES) & (keys < PLACES)
        row = tl.load(bias_rows + queries * PLACES + keys, is_pair, 0)
        # The pairs that share a row of the table differ in their key's column.
        pair = tl.cast(group * PAIRS + keys % PAIRS, tl.int64)
        address = of_pairs + ((pair * TYPES + kind) * HEADS + head) * BIAS_ROWS + row
        tl.store(address, of_biases[at], is_pair)


@program
def key_gradients(
    qkv: tl.tensor,
    log_sums: tl.tensor,
    of_out: tl.tensor,
    means: tl.tensor,
    of_qkv: tl.tensor,
    of_spares: tl.tensor,
    table: tl.tensor,
    bias_rows: tl.tensor,
    regions: tl.tensor,
    query_tokens: tl.tensor,
    key_tokens: tl.tensor,
    group: tl.tensor,
    first: tl.tensor,
    last: tl.tensor,
    TOKENS: tl.constexpr,
    QKV_ROWS: tl.constexpr,
    WINDOWS: tl.constexpr,
    TYPES: tl.constexpr,
    HEADS: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    PLACES: tl.constexpr,
    TILE: tl.constexpr,
    BIAS_ROWS: tl.constexpr,
    SOFT_MASK: tl.constexpr,
    SPARES: tl.constexpr,
) -> None:
    """Write the gradients of a tile of keys and of their values, in one sample.

    Those of the spare slots go into `of_spares`, (batch, SPARES, 2 × dim). The weights and logits
    here are (key, query).
    """
    DIM: tl.constexpr = HEADS * HEAD_SIZE
    sample, kind, head, tile = _own_share(TYPES, HEADS, PLACES, TILE)
    table += (kind * HEADS + head) * BIAS_ROWS
    regions += (group * TYPES + kind) * PLACES
    qkv += sample * QKV_ROWS * 3 * DIM + head * HEAD_SIZE
    of_qkv += sample * QKV_ROWS * 3 * DIM + head * HEAD_SIZE
    of_out += sample * TOKENS * DIM + head * HEAD_SIZE
    of_spares += sample * SPARES * 2 * DIM + head * HEAD_SIZE

    parts = _parts(PLACES)
    biases = ()
    for at in tl.static_range(len(parts)):
        bias = _bias(
            table, bias_rows, regions, parts[at][None, :], tile[:, None], PLACES, SOFT_MASK
        )
        biases += (bias,)

    for window in range(first, last):
        slots = (window * TYPES + kind) * PLACES
        sums = (((sample * WINDOWS + window) * TYPES + kind) * HEADS + head) * PLACES
        own = _tokens(key_tokens + slots, tile, PLACES)
        key = _load(qkv + DIM, own, 3 * DIM, HEAD_SIZE)
        value = _load(qkv + 2 * DIM, own, 3 * DIM, HEAD_SIZE)

        of_key, of_value = tl.zeros(key.shape, tl.float32), tl.zeros(key.shape, tl.float32)
        for at in tl.static_range(len(parts)):
            # A spare slot is no query. It reads zeros, and so adds nothing to a gradient.
            others = _tokens(query_tokens + slots, parts[at], PLACES)
            query = _load(qkv, others, 3 * DIM, HEAD_SIZE)
            of_mixed = _load(of_out, others, DIM, HEAD_SIZE)
            log_sum = tl.load(log_sums + sums + parts[at], parts[at] < PLACES, 0.0)
            mean = tl.load(means + sums + parts[at], parts[at] < PLACES, 0.0)
            weights = tl.exp2(_logits(key, query, biases[at], HEAD_SIZE) - log_sum[None, :])
            of_logits = weights * (_product(value, tl.trans(of_mixed), None) - mean[None, :])
            of_value = _product(weights, of_mixed, of_value)
            of_key = _product(of_logits, query, of_key)
        of_key *= HEAD_SIZE**-0.5

        target = _tokens(query_tokens + slots, tile, PLACES)
        _store(of_qkv + DIM, target, of_key, 3 * DIM, HEAD_SIZE)
        _store(of_qkv + 2 * DIM, target, of_value, 3 * DIM, HEAD_SIZE)
        _store(of_spares, -2 - target, of_key, 2 * DIM, HEAD_SIZE)
        _store(of_spares + DIM, -2 - target, of_value, 2 * DIM, HEAD_SIZE)


@triton.jit
def _own_share(
    TYPES: tl.constexpr, HEADS: tl.constexpr, PLACES: tl.constexpr, TILE: tl.constexpr
) -> tuple:
    """This program's sample, window type, head and places.

    Programs with neighbouring numbers read the same tokens, and so find them in the cache.
    """
    TILES: tl.constexpr = (PLACES + TILE - 1) // TILE
    number = tl.program_id(0)
    head, tile, kind = number % HEADS, number // HEADS % TILES, number // (HEADS * TILES) % TYPES
    sample = tl.cast(number // (HEADS * TILES * TYPES), tl.int64)
    return sample, kind, head, tile * TILE + tl.arange(0, TILE)


@triton.constexpr_function
def _padded(size: int) -> int:
    """The length of the shortest axis that holds this many, and that tensor cores can take."""
    return max(16, 1 << (size - 1).bit_length())


@triton.jit
def _parts(PLACES: tl.constexpr) -> tuple:
    """All the places of a window, in parts of up to 64. The last may reach past the window."""
    parts = ()
    for start in tl.static_range(0, PLACES, 64):
        parts += (start + tl.arange(0, _padded(min(64, PLACES - start))),)
    return parts


@triton.jit
def _bias(
    table: tl.tensor,
    bias_rows: tl.tensor,
    regions: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    PLACES: tl.constexpr,
    SOFT_MASK: tl.constexpr,
) -> tl.tensor:
    """B for the places `queries` and `keys`, which broadcast against each other.

    `SOFT_MASK` is what a masked pair gets added, or None if such a pair is excluded.
    """
    is_pair = (queries < PLACES) & (keys < PLACES)
    bias = tl.load(table + tl.load(bias_rows + queries * PLACES + keys, is_pair, 0))
    query_region = tl.load(regions + queries, queries < PLACES, 0)
    key_region = tl.load(regions + keys, keys < PLACES, 0)
    masked = EXCLUDED if SOFT_MASK is None else bias + SOFT_MASK
    bias = tl.where(query_region == key_region, bias, masked)
    return tl.where(is_pair, bias, EXCLUDED) * LOG2_E


@triton.jit
def _logits(
    rows: tl.tensor, columns: tl.tensor, bias: tl.tensor, HEAD_SIZE: tl.constexpr
) -> tl.tensor:
    return _product(rows, tl.trans(columns), None) * (HEAD_SIZE**-0.5 * LOG2_E) + bias


@triton.jit
def _product(left: tl.tensor, right: tl.tensor, addend: tl.tensor) -> tl.tensor:
    """`left @ right + addend` in float32, from factors in the type of `right`.

    `addend` may be None.
    """
    left = left.to(right.dtype)
    if IS_INTERPRETED:  # the interpreter would multiply the bits of bfloat16 as integers
        left, right = left.to(tl.float32), right.to(tl.float32)
    return tl.dot(left, right, addend, input_precision="tf32")


@triton.jit
def _tokens(window: tl.tensor, places: tl.tensor, PLACES: tl.constexpr) -> tl.tensor:
    """The entries of an index table for some places of a window, and -1 past its end."""
    return tl.load(window + places, places < PLACES, -1)


@triton.jit
def _load(
    matrix: tl.tensor, rows: tl.tensor, STRIDE: tl.constexpr, HEAD_SIZE: tl.constexpr
) -> tl.tensor:
    """One head's channels in some rows of a matrix. A negative row reads zeros."""
    channels = tl.arange(0, _padded(HEAD_SIZE))[None, :]
    is_there = (rows[:, None] >= 0) & (channels < HEAD_SIZE)
    return tl.load(matrix + rows[:, None] * STRIDE + channels, is_there, 0.0)


@triton.jit
def _store(
    matrix: tl.tensor,
    rows: tl.tensor,
    values: tl.tensor,
    STRIDE: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
) -> None:
    """Write one head's channels into some rows of a matrix. A negative row is skipped."""
    channels = tl.arange(0, _padded(HEAD_SIZE))[None, :]
    is_there = (rows[:, None] >= 0) & (channels < HEAD_SIZE)
    tl.store(matrix + rows[:, None] * STRIDE + channels, values, is_there)
