def test_sum():
    assert sum([1, 2, 3]) == 6


def test_max():
    assert max([1, 3, 2]) == 3
