"""Units of time and size, and amounts rounded for people."""

MINUTE, HOUR, DAY = 60, 3600, 86400
YEAR = 365 * DAY
KB, MB, GB, TB = (1024**power for power in range(1, 5))


def show_duration(seconds: float) -> str:
    """A duration rounded to one unit, such as "3d", "5h" or "40s"."""
    seconds = max(seconds, 0)
    for letter, unit, limit in (("s", 1, 60), ("m", MINUTE, 60), ("h", HOUR, 24), ("d", DAY, 730)):
        if (count := int(seconds / unit + 0.5)) < limit:
            return f"{count}{letter}"
    return f"{int(seconds / YEAR + 0.5)}y"


def show_size(n: float) -> str:
    """A size rounded for people, such as "512B", "1.5KB" or "250MB"."""
    units = (("B", 1), ("KB", KB), ("MB", MB), ("GB", GB))
    name, unit = next((pair for pair in units if round(abs(n) / pair[1]) < 1024), ("TB", TB))
    return f"{n / unit:.{1 if abs(n) < 10 * unit else 0}f}".removesuffix(".0") + name
