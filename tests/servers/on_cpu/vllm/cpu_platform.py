"""A platform on which vLLM's CUDA wheel runs its real scheduler and GPU model runner on a CPU."""

from vllm.platforms.cpu import CpuPlatform
from vllm.platforms.interface import PlatformEnum

_COMMUNICATOR = "vllm.distributed.device_communicators.base_device_communicator"


class Platform(CpuPlatform):
    _enum = PlatformEnum.OOT  # for which every op falls back on plain PyTorch

    @classmethod
    def import_kernels(cls):
        """The wheel has none for a CPU."""

    @classmethod
    def register_triton_kernel_overrides(cls):
        """Triton's interpreter runs the originals."""

    @classmethod
    def update_block_size_for_backend(cls, config):
        """As on a GPU, the size changes after the models have been loaded."""
        if not config.cache_config.user_specified_block_size:
            config.cache_config.block_size = 32

    @classmethod
    def get_attn_backend_cls(cls, *args, **kwargs):
        return "cpu_worker.Backend"

    @classmethod
    def get_device_communicator_cls(cls):
        return f"{_COMMUNICATOR}.DeviceCommunicatorBase"

    @classmethod
    def check_and_update_config(cls, config):
        config.parallel_config.worker_cls = "cpu_worker.Worker"
        config.parallel_config.disable_custom_all_reduce = True
        config.compilation_config.cudagraph_capture_sizes = []
        config.kernel_config.enable_jit_warmup = False
