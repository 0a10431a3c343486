"""The TFLOP/s of devices in dense bfloat16, as their makers give them."""

# The first name that fits counts.
_PEAKS = {"A100": 312, "H100 PCIe": 756, "H100": 989, "H200": 989, "TPU v5 lite": 197}


def peak_tflops(device: str) -> float | None:
    return next((peak for name, peak in _PEAKS.items() if name in device), None)
