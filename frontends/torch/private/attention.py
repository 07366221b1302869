"""What `torch.nn.attention.sdpa_kernel` leaves in Dynamo's graph, on entry and again on exit."""

from torch.nn import attention

KERNEL_NAMED, ENABLE_ONLY = attention._backend_from_string, attention._sdpa_kernel
TARGETS = KERNEL_NAMED, ENABLE_ONLY
NAMES = tuple(attention.SDPBackend.__members__)


def enabled_kernels() -> set[str]:
    return {kernel.name for kernel in attention._cur_sdpa_kernel_backends()}
