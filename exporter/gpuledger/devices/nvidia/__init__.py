"""NVIDIA's cards, read through NVML."""
