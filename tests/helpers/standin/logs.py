"""What real builds log, each line after the first letter of its severity. The numbers are NVIDIA/TensorRT's issues."""

NO_KERNEL = "E Error Code 10: Internal Error (Could not find any implementation for node {ForeignNode[a...b]}.)"
SKIPPED_FOR_MEMORY = [  # 3355, where the build goes on
    "W Tactic Device request: 4229MB Available: 2658MB. Device memory is insufficient to use tactic.",
    "W Skipping tactic 13 due to insufficient memory on requested size of 4229 detected for tactic 0x74.",
]
OUT_OF_MEMORY = [  # 4258, TensorRT 10.3
    "E [defaultAllocator.cpp::allocate::31] Error Code 1: Cuda Runtime (out of memory)",
    "W Requested amount of GPU memory (15485030400 bytes) could not be allocated.",
    "E Error Code: 9: Skipping tactic 0x0 due to exception autotuning: User allocator error allocating a buffer",
    NO_KERNEL,
]
OVER_BUDGET = [  # as TensorRT-RTX words it
    "V (foreignNode) [pass.cpp:2417: run_passes] Exceeded mem budget of 2147483648. Need 3145728000",
    "E [localCheckMacros.cpp::getErrorStr::132] Error Code 2: OutOfMemory (Requested size was 2147483648 bytes.)",
]
NO_INT8_KERNEL = [  # 4832, on an Orin
    "E Error Code 9: Skipping tactic 0x0 due to exception Could not infer output types for operation: dequantize",
    NO_KERNEL,
]
OLD_DRIVER = ["W Unable to determine GPU memory usage", "W CUDA initialization failure with error: 35."]  # 2913
