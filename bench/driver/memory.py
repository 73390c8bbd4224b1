"""The smallest arena in which a load completes."""

from collections.abc import Callable

from driver.allocators import ARENA_BYTES, Allocator
from driver.host import HUGE_PAGE, Failure, output_of
from driver.product import Build, private_arena


def smallest_arena(build: Build, load: str, allocator: Allocator, guess: int) -> int:
    """In bytes, with the metadata. The backing changes nothing here, and thp needs no daemon."""

    def fits(pages: int) -> bool:
        with private_arena(build, pages * HUGE_PAGE, "thp", when_full="fail") as config:
            environment = {"LD_PRELOAD": str(allocator.library), "HUGESLAB_CONFIG": str(config)}
            try:
                output_of([build.loads, load, "--footprint"], environment)
            except Failure as failure:
                # A crash, or a load that never fits, must not pass for a large arena.
                if "out of memory" not in str(failure) or pages * HUGE_PAGE > 2 * ARENA_BYTES:
                    raise
                return False
        return True

    return least(fits, max(1, guess // HUGE_PAGE)) * HUGE_PAGE


def least(fits: Callable[[int], bool], guess: int) -> int:
    """The least positive number that fits: doubling steps up from the guess, then bisection."""
    low, high, step = 0, guess, max(1, guess // 16)
    while not fits(high):
        low, high, step = high, high + step, 2 * step
    while high - low > 1:
        probe = max(high - step, (low + high) // 2)
        if fits(probe):
            high, step = probe, 2 * step
        else:
            low = probe
    return high
