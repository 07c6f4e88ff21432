"""Real faults on a real GPU. The lane should give one device-fault, one oom, one
hang and four passes.
"""

import torch


def computes():
    return torch.arange(4, device="cuda").sum().item() == 6


def test_before():
    assert computes()


def test_device_side_assert():
    values = torch.zeros(4, device="cuda")
    values[torch.tensor([99], device="cuda")].cpu()


def test_after_the_fault():
    assert computes()


def test_out_of_memory():
    _, total = torch.cuda.mem_get_info()
    torch.empty(2 * total, dtype=torch.uint8, device="cuda")


def test_after_out_of_memory():
    assert computes()


def test_endless_kernel():
    # Spins for about eight minutes at 2 GHz, so that it ends by itself if nothing
    # watches it.
    torch.cuda._sleep(10**12)
    torch.cuda.synchronize()


def test_after_the_hang():
    assert computes()
