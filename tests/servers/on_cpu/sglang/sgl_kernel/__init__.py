"""In place of SGLang's compiled kernels. Any name can be imported, and a few can be called."""

import sys
from importlib.machinery import ModuleSpec

import torch


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def absent(*args, **kwargs):
        raise NotImplementedError(f"sgl_kernel's {name} has no stand-in")

    return absent


class _Submodules:
    def find_spec(self, name, path, target=None):
        # Without scalar_type SGLang uses a stand-in of its own.
        is_ours = name.startswith(f"{__name__}.") and not name.endswith("scalar_type")
        return ModuleSpec(name, self, is_package=True) if is_ours else None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        module.__getattr__ = __getattr__


sys.meta_path.append(_Submodules())


def _runs(slots, starts, ends):
    """Each request's part of req_to_token, and of a flat list of all their positions."""
    done = 0
    for slot, start, end in zip(slots.tolist(), starts.tolist(), ends.tolist(), strict=False):
        yield (slot, slice(start, end)), slice(done, done := done + end - start)


def assign_req_to_token_pool_cpu(slots, req_to_token, starts, ends, flat, *unused):
    for in_table, in_flat in _runs(slots, starts, ends):
        req_to_token[in_table] = flat[in_flat]


def assign_extend_cache_locs_cpu(slots, req_to_token, starts, ends, flat, *unused):
    for in_table, in_flat in _runs(slots, starts, ends):
        flat[in_flat] = req_to_token[in_table]


@torch.library.custom_op("sgl_kernel::murmur_hash32_cpu", mutates_args=())
def _hash(seeds: torch.Tensor, positions: torch.Tensor, columns: torch.Tensor) -> torch.Tensor:
    """Seeded sampling needs only some hash of the three."""
    keys = zip(seeds.tolist(), positions.tolist(), strict=True)
    generators = (torch.Generator().manual_seed(hash(key)) for key in keys)
    rows = [torch.randint(2**32, columns.shape, generator=one) for one in generators]
    return torch.stack(rows).to(torch.uint32)


def copy_all_layer_kv_cache_cpu(*args, **kwargs):
    """Only the warm-up calls it, since a chain of drafts moves no K or V."""
