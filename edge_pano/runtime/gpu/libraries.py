"""Whether the GPU's libraries can be used and, where they cannot, the command that fixes it."""

from importlib import import_module, metadata
from types import ModuleType

from edge_pano.common.extras import how_to_add
from edge_pano.fusing.sessions import import_onnxruntime
from edge_pano.runtime.gpu import jetson
from edge_pano.runtime.gpu.errors import GpuError

OLDEST_TENSORRT, NEWEST_TENSORRT_MAJOR = (10, 3), 11
CUDA_PROVIDER = "CUDAExecutionProvider"
# Both wheels write the same files, so neither may be installed over the other.
INSTALL_CUDA_PROVIDER = "pip uninstall -y onnxruntime onnxruntime-gpu && pip install 'onnxruntime-gpu[cuda,cudnn]'"
INSTALL_ON_JETSON = "in edge-pano's folder: deploy/install-jetson.sh"


class Unusable(GpuError):
    def __init__(self, problem: str, fix: str) -> None:
        super().__init__(f"{problem}; {fix}")
        self.problem, self.fix = problem, fix


def add_extra(name: str) -> str:
    return f"add the {name} extra; {how_to_add(name)}"


def how_to_install() -> str:
    return INSTALL_ON_JETSON if jetson.l4t_release() else f"with CUDA's nvcc on PATH, {add_extra('tensorrt')}"


def how_to_get_driver() -> str:
    install = "sudo apt install nvidia-jetpack" if jetson.l4t_release() else "sudo ubuntu-drivers install"
    flag = "--runtime nvidia" if jetson.l4t_release() else "--gpus all"
    return f"install NVIDIA's driver ({install}) and reboot; start a container with {flag}"


def version_of(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def has_gpu_wheel() -> bool:
    """By its record, not its providers: a GPU wheel that the CPU's has overwritten is broken, not absent."""
    return version_of("onnxruntime-gpu") is not None


def require(name: str) -> ModuleType:
    try:
        return import_module(name)
    except (ImportError, OSError) as error:
        fix = how_to_get_driver() if "libcuda.so" in str(error) else how_to_install()
        raise Unusable(f"{name.partition('.')[0]} cannot be imported ({error})", fix) from None


def require_tensorrt() -> str:
    """Its version."""
    version = require("tensorrt").__version__
    major, minor = map(int, version.split(".")[:2])
    if (major, minor) < OLDEST_TENSORRT or major > NEWEST_TENSORRT_MAJOR:
        fix = "flash JetPack 6.1 or later" if jetson.l4t_release() else "pip install 'tensorrt>=10.3,<12'"
        raise Unusable(f"TensorRT is {version}, and edge-pano needs 10.3 to 11.x", fix)
    return version


def require_cuda_provider() -> ModuleType:
    """ONNX Runtime."""
    try:
        runtime = import_onnxruntime()
        if CUDA_PROVIDER in runtime.get_available_providers():
            return runtime
    except (ImportError, AttributeError) as error:  # removing one of the wheels leaves the other in pieces
        raise Unusable(f"onnxruntime cannot be imported ({error})", INSTALL_CUDA_PROVIDER) from None
    raise Unusable("the CPU wheel of onnxruntime has overwritten onnxruntime-gpu", INSTALL_CUDA_PROVIDER)
