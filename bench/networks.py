"""Other people's networks, with random weights, at the sizes that their users run.

They need dynamic_network_architectures, monai, diffusers, torchvision and transformers.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

if not hasattr(torch.jit, "interface"):  # MONAI still uses it
    torch.jit.interface = lambda kind: kind


@dataclass(frozen=True)
class Job:
    """On a GPU, training and float16 jobs run under autocast; the others are cast to `dtype`."""

    title: str
    module: str  # what `build` imports
    build: Callable[[], nn.Module]
    shape: tuple[int, ...]
    small: tuple[int, ...]  # for the CPU, in float32
    trains: bool = True  # forward, the mean square as the loss, and backward
    dtype: torch.dtype = torch.bfloat16


class Decoding(nn.Module):
    def __init__(self, autoencoder: Any) -> None:
        super().__init__()
        self.autoencoder = autoencoder

    def forward(self, latents: Tensor) -> Tensor:
        return self.autoencoder.decode(latents, return_dict=False)[0]


def nnunet() -> nn.Module:
    from dynamic_network_architectures.architectures.unet import PlainConvUNet

    return PlainConvUNet(
        input_channels=1,
        n_stages=6,
        features_per_stage=(32, 64, 128, 256, 320, 320),
        conv_op=nn.Conv3d,
        kernel_sizes=3,
        strides=(1, 2, 2, 2, 2, 2),
        n_conv_per_stage=2,
        num_classes=3,
        n_conv_per_stage_decoder=2,
        conv_bias=True,
        norm_op=nn.InstanceNorm3d,
        norm_op_kwargs={"eps": 1e-5, "affine": True},
        nonlin=nn.LeakyReLU,
        nonlin_kwargs={"inplace": True},
    )


def segresnet() -> nn.Module:
    from monai.networks.nets import SegResNet

    return SegResNet(spatial_dims=3, init_filters=32, in_channels=1, out_channels=3)


def mednext() -> nn.Module:
    from monai.networks.nets import MedNeXt

    return MedNeXt(init_filters=32, kernel_size=5, use_residual_connection=True)


def sd_vae() -> nn.Module:
    from diffusers import AutoencoderKL

    return AutoencoderKL(
        down_block_types=("DownEncoderBlock2D",) * 4,
        up_block_types=("UpDecoderBlock2D",) * 4,
        block_out_channels=(128, 256, 512, 512),
        layers_per_block=2,
    ).decoder


def wan_vae() -> nn.Module:
    from diffusers import AutoencoderKLWan

    return Decoding(AutoencoderKLWan())


def resnet50() -> nn.Module:
    import torchvision

    return torchvision.models.resnet50()


def hifigan() -> nn.Module:
    from transformers import SpeechT5HifiGan, SpeechT5HifiGanConfig

    sizes = {"upsample_rates": (8, 8, 2, 2), "upsample_kernel_sizes": (16, 16, 4, 4)}
    return SpeechT5HifiGan(SpeechT5HifiGanConfig(**sizes))


NNUNET, MONAI = "dynamic_network_architectures.architectures.unet", "monai.networks.nets"
DIFFUSERS, VISION = "diffusers.models.autoencoders", "torchvision"
SPEECH = "transformers.models.speecht5.modeling_speecht5"

VOLUMES, VOLUME, SMALL = (2, 1, 128, 128, 128), (1, 1, 128, 128, 128), (2, 1, 64, 32, 32)
IMAGES, IMAGE, FEW = (128, 3, 224, 224), (1, 3, 224, 224), (2, 3, 64, 64)
LATENTS, FRAMES = (1, 4, 128, 128), (1, 16, 3, 60, 104)

JOBS = {
    "nnunet": Job("nnU-Net, training", NNUNET, nnunet, VOLUMES, SMALL, True, torch.float16),
    "nnunet_infer": Job("nnU-Net, inference", NNUNET, nnunet, VOLUME, SMALL, False, torch.float16),
    "segresnet": Job("SegResNet, training", MONAI, segresnet, VOLUMES, SMALL),
    "mednext": Job("MedNeXt, training", MONAI, mednext, VOLUME, SMALL),
    "sd_vae": Job("Stable Diffusion's decoder", DIFFUSERS, sd_vae, LATENTS, (1, 4, 8, 8), False),
    "wan_vae": Job("Wan's video decoder", DIFFUSERS, wan_vae, FRAMES, (1, 16, 2, 4, 4), False),
    "resnet50": Job("ResNet-50, training", VISION, resnet50, IMAGES, FEW),
    "resnet50_one": Job("ResNet-50, one image", VISION, resnet50, IMAGE, FEW, False),
    "hifigan": Job("HiFi-GAN vocoder", SPEECH, hifigan, (1, 400, 80), (1, 8, 80), False),
}
