"""A whole card's engines that run no kernels: video encoder, decoder, JPEG and optical flow."""

import ctypes
import time
from collections.abc import Container, Mapping, Sequence
from typing import Any

from gpuledger.devices.nvidia.nvml import api, function, optional, raise_if_gone
from gpuledger.devices.nvidia.sample_buffer import SampleBuffer
from gpuledger.devices.range_check import RangeCheck
from gpuledger.devices.records import busiest

_SOURCES = {
    "encoder": (api.NVML_ENC_UTILIZATION_SAMPLES, "nvmlDeviceGetEncoderUtilization"),
    "decoder": (api.NVML_DEC_UTILIZATION_SAMPLES, "nvmlDeviceGetDecoderUtilization"),
    "jpeg": (api.NVML_JPG_UTILIZATION_SAMPLES, "nvmlDeviceGetJpgUtilization"),
    "optical_flow": (api.NVML_OFA_UTILIZATION_SAMPLES, "nvmlDeviceGetOfaUtilization"),
}
_ASK_AGAIN_SECONDS = 60
"""For samples that the card did not have, or did not keep for long enough."""
_POSTPONE_FOR_SECONDS = 5.5
"""A little over a batch, so that a fetch is left out only just after one."""


class Engines:
    def __init__(self, handle: Any, check: RangeCheck) -> None:
        self._handle, self._check = handle, check
        self._sources = {
            name: (SampleBuffer(kind, check), optional(function, call)) for name, (kind, call) in _SOURCES.items()
        }
        self._percent, self._period = ctypes.c_uint(), ctypes.c_uint()
        self._ask_all_at = self._measure_at = self._seconds_kept = self._fetched_at = 0.0
        self._monitored: Container[str] = ()
        self.postponed: list[float] = []
        """The ends of intervals that are booked, and whose samples are still with the driver."""
        self._spots: list[Any] = []
        """The calls of the engines that gave no samples but a figure for the moment, which cannot be had later."""

    def busiest(self, seconds: float, monitored: Mapping[str, float], with_samples: bool = True) -> float | None:
        """Over the last `seconds`. Those in `monitored` are known already, and cost no call."""
        ratios: list[float | None] = [*monitored.values()]
        self._monitored, now = monitored, time.monotonic()
        if not with_samples:
            return busiest(*ratios, *map(self._spot, self._spots))
        if self.postponed:
            ratios += self.of_intervals([])
        self._spots, self._fetched_at = [], now
        if ask_all := now >= self._ask_all_at:
            self._ask_all_at = now + _ASK_AGAIN_SECONDS
        for name, (samples, spot) in self._sources.items():
            if name not in monitored:
                ratio = samples.mean(self._handle, seconds) if ask_all or not samples.is_unsupported else None
                if ratio is None and spot and (ratio := self._spot(spot)) is not None:
                    self._spots.append(spot)
                ratios.append(ratio)
        return busiest(*ratios)

    def of_intervals(self, ends: Sequence[float]) -> list[float | None]:
        """The busiest of those that keep samples, in each of the intervals that ended then.

        Work in the postponed intervals shows in the first share.
        """
        ends, late, self.postponed = [*self.postponed, *ends], len(self.postponed), []
        self._fetched_at = time.monotonic()
        means = [samples.means(self._handle, ends) for samples in self._buffers()]
        shares = [max((own[at] or 0.0 for own in means), default=None) for at in range(len(ends))]
        return [busiest(*shares[: late + 1]), *shares[late + 1 :]]

    def postpone(self, ends: Sequence[float]) -> bool:
        """Leaves those intervals to the next fetch, if the driver will still have their samples then."""
        is_recent = time.monotonic() - self._fetched_at < _POSTPONE_FOR_SECONDS
        if can_wait := is_recent and self._keep_samples_for(2 * _POSTPONE_FOR_SECONDS):
            self.postponed += ends
        return can_wait

    def _keep_samples_for(self, seconds: float) -> bool:
        """Whether all have been seen to. No document says how many samples a driver keeps."""
        if self._seconds_kept < seconds and (now := time.monotonic()) >= self._measure_at:
            self._measure_at = now + _ASK_AGAIN_SECONDS
            self._seconds_kept = min((samples.seconds_kept(self._handle) for samples in self._buffers()), default=0)
        return self._seconds_kept >= seconds

    def _buffers(self) -> list[SampleBuffer]:
        unmonitored = (samples for name, (samples, _) in self._sources.items() if name not in self._monitored)
        return [samples for samples in unmonitored if not samples.is_unsupported]

    def _spot(self, call: Any) -> float | None:
        if code := call(self._handle, ctypes.byref(self._percent), ctypes.byref(self._period)):
            raise_if_gone(code)
            return None
        return self._check.percent("utilization", self._percent.value)
