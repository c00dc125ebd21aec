"""Other people's networks: those of the benchmark, and narrow ones of the same kinds."""

import runpy
from functools import partial
from pathlib import Path

import torch
from torch import nn

BENCH = runpy.run_path(str(Path(__file__).parents[2] / "bench" / "networks.py"))


class Calling(nn.Module):
    """For a model that takes or gives more than one tensor."""

    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, x):
        return self.call(self.model, x)


def monai(name, *args, **options):
    from monai.networks import nets

    return getattr(nets, name)(*args, **options)


def vision(name, **options):
    import torchvision

    return torchvision.models.get_model(name, num_classes=10, **options)


def residual_nnunet():
    from dynamic_network_architectures.architectures.unet import ResidualEncoderUNet

    norm = {"norm_op": nn.InstanceNorm3d, "norm_op_kwargs": {"affine": True}}
    activation = {"nonlin": nn.LeakyReLU, "nonlin_kwargs": {"inplace": True}}
    sizes = 1, 3, (8, 16, 24), nn.Conv3d, 3, (1, 2, 2), (1, 2, 1), 3, 1
    return ResidualEncoderUNet(*sizes, conv_bias=True, **norm, **activation)


def convnext():
    from torchvision.models.convnext import CNBlockConfig, ConvNeXt

    return ConvNeXt([CNBlockConfig(24, 48, 2), CNBlockConfig(48, None, 1)], layer_scale=1.0)


def efficientnet():
    from torchvision.models.efficientnet import EfficientNet, FusedMBConvConfig, MBConvConfig

    stages = [FusedMBConvConfig(2, 3, 1, 16, 16, 1), MBConvConfig(4, 5, 2, 16, 24, 2)]
    return EfficientNet(stages, dropout=0, stochastic_depth_prob=0, num_classes=10)


def densenet():
    from torchvision.models import DenseNet

    return DenseNet(8, (2, 2), 16, num_classes=10)


def diffusion_unet():
    from diffusers import UNet2DModel

    blocks = {
        "down_block_types": ("DownBlock2D", "AttnDownBlock2D"),
        "up_block_types": ("AttnUpBlock2D", "UpBlock2D"),
    }
    model = UNet2DModel(
        block_out_channels=(16, 32), layers_per_block=1, norm_num_groups=4, **blocks
    )
    return Calling(model, lambda unet, x: unet(x, 7, return_dict=False)[0])


def autoencoder(name, **options):
    import diffusers

    model = getattr(diffusers, name)(**options)
    return Calling(model, lambda vae, x: vae.decode(vae.encode(x).latent_dist.mean).sample)


def codec(name, **options):
    import transformers

    model = getattr(transformers, f"{name}Model")(getattr(transformers, f"{name}Config")(**options))
    return nn.Sequential(model.encoder, model.decoder)


VOLUMES, IMAGES, SOUNDS = (2, 1, 16, 16, 16), (4, 3, 32, 32), (2, 1, 256)
WIDTHS = 8, 16, 24
ONE_EACH = {"blocks_down": (1, 1), "blocks_bottleneck": 1, "blocks_up": (1, 1)}

# What builds each, and the shape of its input.
NETWORKS = {
    "monai_unet": (partial(monai, "UNet", 3, 1, 2, WIDTHS, (2, 2), num_res_units=2), VOLUMES),
    "dynunet": (
        partial(monai, "DynUNet", 3, 1, 2, [3] * 3, [1, 2, 2], [2, 2], WIDTHS, res_block=True),
        VOLUMES,
    ),
    "attention_unet": (partial(monai, "AttentionUnet", 3, 1, 2, WIDTHS, (2, 2)), VOLUMES),
    "narrow_segresnet": (
        partial(monai, "SegResNet", 3, 8, 1, 2, blocks_down=(1, 1), blocks_up=(1,)),
        VOLUMES,
    ),
    "narrow_mednext": (
        partial(monai, "MedNeXt", init_filters=8, use_residual_connection=True, **ONE_EACH),
        VOLUMES,
    ),
    "residual_nnunet": (residual_nnunet, VOLUMES),
    "resnet18": (partial(vision, "resnet18"), (4, 3, 64, 64)),
    "convnext": (convnext, IMAGES),
    "efficientnet": (efficientnet, IMAGES),
    "densenet": (densenet, IMAGES),
    "diffusion_unet": (diffusion_unet, (2, 3, 16, 16)),
    "narrow_sd_vae": (
        partial(
            autoencoder,
            "AutoencoderKL",
            down_block_types=["DownEncoderBlock2D"] * 2,
            up_block_types=["UpDecoderBlock2D"] * 2,
            block_out_channels=(8, 16),
            norm_num_groups=4,
        ),
        (2, 3, 16, 16),
    ),
    "narrow_wan_vae": (
        partial(
            autoencoder,
            "AutoencoderKLWan",
            base_dim=8,
            dim_mult=[1, 2, 2],
            num_res_blocks=1,
            temperal_downsample=[True, True],
        ),
        (1, 3, 5, 16, 16),
    ),
    "encodec": (
        partial(codec, "Encodec", num_filters=4, hidden_size=16, upsampling_ratios=[4, 2]),
        SOUNDS,
    ),
    "dac": (
        partial(
            codec, "Dac", encoder_hidden_size=4, decoder_hidden_size=16, downsampling_ratios=[2, 4]
        ),
        SOUNDS,
    ),
}

JOBS = BENCH["JOBS"]


def build(name):
    """A network and its input. Biases and scales lose their neutral values, which hide faults."""
    make, shape = NETWORKS.get(name) or (JOBS[name].build, JOBS[name].small)
    model = make()
    with torch.no_grad():
        for tensor in model.state_dict().values():
            if tensor.is_floating_point() and tensor.squeeze().dim() <= 1:
                tensor += torch.rand_like(tensor) / 10
    return model, torch.randn(shape)
