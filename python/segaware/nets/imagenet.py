"""ImageNet weights in timm's format: downloading, reading, and the input that they expect."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from segaware.graph.preprocessing import Preprocessing
from segaware.utils.errors import UserError

FILE_NAME = "model.safetensors"

_STD_BGR = 255 * np.array([0.225, 0.224, 0.229], np.float32)
# Scaling the input instead of the first convolution keeps that layer's weights at the magnitude
# that the learning rates suit.
PREPROCESSING = Preprocessing(mean=(103.53, 116.28, 123.675), scale=1 / (255 * 0.226))

type TensorReader = Callable[[str], NDArray[np.float32]]
type LayerBlobs = dict[str, list[NDArray[np.float32]]]


@dataclass(frozen=True)
class PretrainedWeights:
    """One timm model on Hugging Face, and the layers that it initializes."""

    repository: str
    revision: str
    # The PyTorch modules that `convert` reads. They identify the architecture of a local file.
    module_names: frozenset[str]
    # The keys of the result of `convert`.
    layer_names: frozenset[str]
    convert: Callable[[TensorReader], LayerBlobs]

    def download_file(self) -> Path:
        """Return the path of the file, which is downloaded unless it is in the hub's cache."""
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import HfHubHTTPError

        try:
            return Path(hf_hub_download(self.repository, FILE_NAME, revision=self.revision))
        except Exception as error:  # The hub propagates the errors of its HTTP client.
            cause = str(error)
            # The hub wraps some HTTP errors in one that reports a connection failure.
            for http_error in (error, error.__cause__):
                if isinstance(http_error, HfHubHTTPError):
                    response = http_error.response
                    cause = f"the server answered {response.status_code} {response.reason_phrase}"
            raise UserError(
                f"cannot download revision {self.revision[:7]} of {self.repository} from Hugging "
                f"Face ({cause}); get its {FILE_NAME} another way, and give that file to `weights`"
            ) from None

    def read_layers(self, path: Path) -> LayerBlobs:
        try:
            with safe_open(path, framework="np") as file:
                return self.convert(lambda key: np.asarray(file.get_tensor(key), np.float32))
        except (SafetensorError, TypeError, ValueError, IndexError) as error:
            raise UserError(f"{path}: not the {FILE_NAME} of {self.repository}: {error}") from None


def read_module_names(path: Path) -> frozenset[str]:
    """Return the names of the PyTorch modules in a .safetensors file, without the classifier."""
    try:
        with safe_open(path, framework="np") as file:
            keys = file.keys()
    except SafetensorError as error:
        raise UserError(f"{path}: not a valid .safetensors file: {error}") from None
    return frozenset(key.rpartition(".")[0] for key in keys) - {"fc", "head.fc"}


def adapt_input_weights(weights: NDArray[np.float32]) -> NDArray[np.float32]:
    """Convert a first convolution from timm's normalized RGB input to `PREPROCESSING`.

    `PREPROCESSING` has one scale for all channels, so the weights absorb the per-channel factor.
    """
    channel_factors = 1 / (_STD_BGR * PREPROCESSING.scale)
    return np.asarray(weights[:, ::-1] * channel_factors[:, None, None], np.float32)
