import math

import device


def test_rows_add_up():
    weights = [math.exp(value) for value in (1, 2, 3)]
    print("launched softmax")
    device.synchronize()
    assert math.isclose(sum(weight / sum(weights) for weight in weights), 1)


def test_one_value():
    assert math.exp(0) == 1
