"""Where PyTorch computes, in what precision, on how many threads and from what seed."""

import contextlib
import threading
from collections.abc import Iterator

import torch

from tercet.core.errors import ParameterError, suggestion
from tercet.core.pool import thread_count, threads

_PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
# PyTorch has one random stream for the whole process, so seeded work takes turns.
_random_stream = threading.RLock()


def device_of(name: str, or_cpu: bool = False) -> torch.device:
    """Return the device of this name. "auto" is the machine's accelerator, if it has one."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        return accelerator or torch.device("cpu")
    try:
        device = torch.device(str(name))
    except RuntimeError:
        raise ParameterError(
            f"device must be 'auto', 'cpu', or a name such as 'cuda:0', got {name!r}."
        ) from None
    is_here = accelerator is not None and device.type == accelerator.type
    if device.type == "cpu" or (is_here and (device.index or 0) < torch.accelerator.device_count()):
        return device
    if or_cpu:
        return torch.device("cpu")
    raise ParameterError(f"This machine has no device {name!r}. Use device='auto'.")


def precision_of(name: str, device: torch.device, is_heavy: bool) -> torch.dtype:
    """Return the type that training multiplies in. The weights stay float32."""
    if name in _PRECISIONS:
        return _PRECISIONS[name]
    if name != "auto":
        advice = suggestion(str(name), ["auto", *_PRECISIONS])
        raise ParameterError(f"There is no precision {name!r}. {advice}")
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if is_native else torch.float16
    # On a processor, the conversions cost a small network more than it gains.
    is_native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if is_native and is_heavy else torch.float32


@contextlib.contextmanager
def torch_threads(n_jobs: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    with threads(n_jobs):
        torch.set_num_threads(thread_count())
        try:
            yield
        finally:
            torch.set_num_threads(before)


@contextlib.contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Draw from `seed` inside the block, and leave the caller's own stream as it was."""
    with _random_stream:
        before = random_states(device)
        try:
            set_random_states(
                [torch.Generator(each).manual_seed(seed).get_state() for each in _with_cpu(device)],
                device,
            )
            yield
        finally:
            set_random_states(before, device)


def random_states(device: torch.device) -> list[torch.Tensor]:
    others = [torch.get_device_module(each).get_rng_state(each) for each in _with_cpu(device)[1:]]
    return [torch.get_rng_state(), *others]


def set_random_states(states: list[torch.Tensor], device: torch.device) -> None:
    torch.set_rng_state(states[0])
    for each, state in zip(_with_cpu(device)[1:], states[1:], strict=False):
        torch.get_device_module(each).set_rng_state(state, each)


def _with_cpu(device: torch.device) -> list[torch.device]:
    return [torch.device("cpu"), *([] if device.type == "cpu" else [device])]
