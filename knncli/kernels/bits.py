"""Search rows of bits, by counting the bits that a query shares with a whole block of rows at once.

A block is held by column, with one bit for each row. Adding up the columns that a query has set
takes only `& | ^`, if each binary digit of the counts has a vector of its own. So a query costs as
much as it has bits set, and needs no instruction that counts bits.
"""

from typing import Any, NamedTuple

import numpy as np

from knncli.jit.language import PER_JOB, bits, load, lowest_bit, repeat, store
from knncli.kernels.topk import STRIDE, Lists, offer, reach

SKIPS_ZEROS: bool = PER_JOB  # a column that neither row has set does not count

BLOCK_ROWS = 64 * STRIDE
AT_ONCE = 8  # columns, which `count_shared` adds into its three lowest digits


class Blocks(NamedTuple):
    """Rows of bits, in rising order of how many they have set."""

    words: np.ndarray  # (blocks, columns + 1, STRIDE); the last column is all 0
    row_ids: np.ndarray  # (rows,) the number of the row in each place
    sizes: np.ndarray  # (rows,) how many bits the row in each place has set


class SetBits(NamedTuple):
    """Queries, as lists of the columns that they have set."""

    columns: np.ndarray  # (queries, a multiple of AT_ONCE), filled up with the column of zeros
    sizes: np.ndarray  # (queries,)
    needed: np.ndarray  # (queries,) no row that is still to come is in reach if it shares fewer


def search_blocks(
    blocks: Blocks, queries: SetBits, lists: Lists, digits: np.ndarray, start: int, stop: int
) -> None:
    """Offer the rows of a span of blocks. `digits` has room for the (64, STRIDE) counts."""
    columns, needed = blocks.words.shape[1] - 1, queries.needed
    for block in range(start, stop):
        first = block * BLOCK_ROWS
        for query in range(len(needed)):
            size, smallest = queries.sizes[query], blocks.sizes[first]
            while needed[query] <= size and (
                share_differing(needed[query], smallest + size, columns) > reach(lists, query)
            ):
                needed[query] += 1
            if needed[query] > size:
                continue
            length = count_shared(blocks.words, block, queries, query, digits)
            enough = repeat(np.int64(-1), STRIDE)
            for digit in range(length):
                ones = load(digits, (digit, 0), STRIDE)
                enough = enough & ones if needed[query] >> digit & 1 else enough | ones
            store(digits, (length, 0), enough)
            words = bits(enough != 0)
            while words:
                word, words = lowest_bit(words), words & (words - 1)
                mask = digits[length, word]
                while mask:
                    bit, mask = lowest_bit(mask), mask & (mask - 1)
                    place, shared = first + 64 * word + bit, 0
                    for digit in range(length):
                        shared |= (digits[digit, word] >> bit & 1) << digit
                    if place < len(blocks.sizes):
                        distance = share_differing(shared, blocks.sizes[place] + size, columns)
                        offer(lists, query, distance, blocks.row_ids[place])


def share_differing(shared: int, sizes: int, columns: int) -> float:
    """Measure two rows from the bits that they share, and the sum of those that each has set."""
    counted = sizes - shared if SKIPS_ZEROS else columns
    return (sizes - 2 * shared) / (counted + (counted == 0))


def count_shared(
    words: np.ndarray, block: int, queries: SetBits, query: int, digits: np.ndarray
) -> int:
    """Write each row's count in `digits`, lowest digit first, and return how many it takes."""
    ones = twos = fours = zeros = repeat(np.int64(0), STRIDE)
    length = 3
    while queries.sizes[query] >> length:
        store(digits, (length, 0), zeros)
        length += 1
    for at in range(0, queries.sizes[query], AT_ONCE):
        ones, twos, a = add_four(ones, twos, words, block, queries.columns, query, at)
        ones, twos, b = add_four(ones, twos, words, block, queries.columns, query, at + 4)
        fours, carry = add_bits(fours, a, b)
        for digit in range(3, length):
            old = load(digits, (digit, 0), STRIDE)
            store(digits, (digit, 0), old ^ carry)
            carry = old & carry
    store(digits, (0, 0), ones)
    store(digits, (1, 0), twos)
    store(digits, (2, 0), fours)
    return length


def add_four(
    ones: Any, twos: Any, words: np.ndarray, block: int, columns: np.ndarray, query: int, at: int
) -> tuple:
    """Add four of a query's columns to the two lowest digits. Return those, and the carry."""
    a = load(words, (block, columns[query, at], 0), STRIDE)
    b = load(words, (block, columns[query, at + 1], 0), STRIDE)
    c = load(words, (block, columns[query, at + 2], 0), STRIDE)
    d = load(words, (block, columns[query, at + 3], 0), STRIDE)
    ones, one_carry = add_bits(ones, a, b)
    ones, other_carry = add_bits(ones, c, d)
    twos, carry = add_bits(twos, one_carry, other_carry)
    return ones, twos, carry


def add_bits(a: Any, b: Any, c: Any) -> tuple:
    """Add three bits in each place, and return the sum's low and high digits."""
    return a ^ b ^ c, a & b | (a ^ b) & c
