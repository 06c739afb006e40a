"""Whole-number arithmetic that sizes and extents share."""


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def round_up(count: int, multiple: int) -> int:
    return ceil_div(count, multiple) * multiple


def floor_power_of_two(count: int) -> int:
    return 1 << (count.bit_length() - 1)


def ceil_power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()
