def test_integers():
    assert 1 + 2 == 3


def test_floats():
    assert 0.5 + 0.25 == 0.75
