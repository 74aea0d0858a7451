"""What the driver's error codes mean, after NVIDIA's Xid catalogue."""

HARDWARE_XIDS = {
    48: "double-bit memory error",
    62: "controller halt",
    64: "row remapping failed",
    74: "NVLink error",
    79: "fell off the bus",
    95: "uncontained memory error",
    119: "GSP timeout",
    120: "GSP error",
    140: "unrecovered memory error",
    143: "initialisation error",
    144: "NVLink error",
    149: "NVLink error",
}
"""Those that need a reset or a repair. The others come from applications, or need no action."""
FELL_OFF_THE_BUS = 79
TO_RESET = (
    "Drain the node, run `gpuledger release --wait`, reset the GPU with `nvidia-smi -r`, and run `gpuledger resume`."
)
IF_LOST = "Drain the node and reboot it. A card that keeps falling off the bus needs repair."

RECOVERY_ACTIONS = {
    0: "none",
    1: "reset the GPU",
    2: "reboot the node",
    3: "drain peer traffic",
    4: "drain and reset",
    5: "recover the IMEX domain",
    6: "reset the GPU's bus",
    7: "reboot the system",
}
REBOOT_ACTIONS = (2, 7)
