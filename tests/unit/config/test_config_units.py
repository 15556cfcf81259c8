import pytest

from evqueues.config.units import parse_duration, parse_share, parse_size
from evqueues.units import show_duration, show_size


def test_durations():
    texts = ("0d", "40s", "5m", "1.5h", "180d", " 180 Days ", "2w", "2y")
    assert [parse_duration(t) for t in texts] == [0, 40, 300, 5400, 15552000, 15552000, 1209600, 63072000]


def test_sizes():
    texts = ("0B", "8KB", "8 kib", "250M", "1.5GB")
    assert [parse_size(text) for text in texts] == [0, 8192, 8192, 262144000, 1610612736]


def test_shares():
    assert [parse_share(text) for text in ("20%", "2.5 %")] == [0.2, 0.025]


@pytest.mark.parametrize(
    ("parse", "value"),
    [(parse_duration, v) for v in (180, "180", "6M", "6 months", "-1d", "1.000d", "1,5h", "", True, "9999y")]
    + [(parse_size, v) for v in (8, "8", "8 bits", "1,024KB", "9999TB")]
    + [(parse_share, v) for v in (20, 0.2, "20", "0%", "100%")],
)
def test_what_is_unclear_is_refused_with_an_example(parse, value):
    with pytest.raises(ValueError, match=r'"\d+\D+"'):
        parse(value)


def test_show_duration():
    seconds = (-3, 40, 59.6, 150, 3590, 18000, 86000, 259200, 400 * 86400, 3650 * 86400)
    assert " ".join(map(show_duration, seconds)) == "0s 40s 1m 3m 1h 5h 1d 3d 400d 10y"


def test_show_size():
    sizes = (0, 100, 1023, 1024, 1536, 10239, 2**20 - 1, 250 * 2**20, 2**31, 2**50)
    assert " ".join(map(show_size, sizes)) == "0B 100B 1023B 1KB 1.5KB 10KB 1MB 250MB 2GB 1024TB"
