import device


def test_capture():
    device.begin_capture()
    device.end_capture()


def test_empty_capture():
    # This is the tutorial's bug: the capture is never ended.
    device.begin_capture()
