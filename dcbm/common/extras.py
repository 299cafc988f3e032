"""Libraries that only some users need."""

from importlib.util import find_spec

from dcbm.errors import DCBMError

_MODULES = {
    "heic": ("pillow_heif",),
    "onnx": ("onnx", "onnxruntime", "onnxscript"),
    "mlflow": ("mlflow",),
    "tensorboard": ("tensorboard",),
}


def require_extra(extra: str) -> None:
    if missing := [module for module in _MODULES[extra] if find_spec(module) is None]:
        raise DCBMError(
            f"This needs {missing[0]}, which is not installed. In dcbm's folder, run: pip install '.[{extra}]'"
        )
