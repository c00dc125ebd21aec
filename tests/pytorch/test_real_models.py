"""Other people's models, with weights from the Hugging Face hub: `make test-models`."""

import copy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from faltung.torch import convert

from . import zoo

pytestmark = pytest.mark.separate


@torch.no_grad()
def test_resnet_50_still_sees_the_cat(calls):
    from skimage import data
    from transformers import ResNetForImageClassification

    model = ResNetForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    photograph = torch.tensor(data.chelsea()).permute(2, 0, 1)[None] / 255
    mean, spread = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    x = (photograph - mean) / spread
    expected = model(x).logits
    logits = convert(model)(x).logits
    assert calls.letters() == "y" * 53
    assert_close(logits, expected, rtol=0, atol=1e-3)
    assert "cat" in model.config.id2label[int(logits.argmax())]


@torch.no_grad()
def test_whispers_encoder_hears_the_same(calls):
    from transformers import WhisperFeatureExtractor, WhisperModel

    encoder = WhisperModel.from_pretrained("openai/whisper-tiny").encoder.eval()
    seconds = torch.arange(5 * 16_000) / 16_000
    chirp = torch.sin(2 * torch.pi * (100 + 300 * seconds) * seconds).numpy()
    x = WhisperFeatureExtractor()(chirp, sampling_rate=16_000, return_tensors="pt").input_features
    expected = encoder(x).last_hidden_state
    error = convert(encoder)(x).last_hidden_state - expected
    assert calls.letters() == "yy"
    assert error.norm() < 1e-4 * expected.norm()


def test_monais_unet_trains_along_the_same_curve(calls):
    from monai.data import MetaTensor
    from monai.losses import DiceLoss

    plain = zoo.monai("UNet", 3, 1, 1, channels=(8, 16, 32), strides=(2, 2), num_res_units=2)
    field = F.avg_pool3d(torch.randn(2, 1, 36, 36, 36), 5, 1)
    labels = (field > 0).float()
    images = MetaTensor(labels + torch.randn_like(labels) / 2)

    def curve(model):
        optimizer, losses = torch.optim.SGD(model.parameters(), 0.5, 0.9), []
        for _ in range(20):
            optimizer.zero_grad()
            y = model(images)
            assert isinstance(y, MetaTensor)
            loss = DiceLoss(sigmoid=True)(y, labels)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return losses

    ours, expected = curve(convert(copy.deepcopy(plain))), curve(plain)
    assert set(calls.letters()) >= set("yxw")
    assert ours == pytest.approx(expected, rel=1e-3)
    assert ours[-1] < ours[0] / 2


MODES = {"eager": convert, "compiled": lambda model: torch.compile(convert(model))}
each_mode = pytest.mark.parametrize("mode", MODES)


def psnr(picture, other):
    """In decibels, for values from -1 to 1."""
    return float(10 * torch.log10(4 / F.mse_loss(picture.double(), other.double())))


@each_mode
@torch.no_grad()
def test_stable_diffusions_decoder_gives_the_same_picture(mode, calls):
    """The photograph is NASA's of Eileen Collins, from scikit-image."""
    from diffusers import AutoencoderKL
    from skimage import data

    vae = AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse").eval()
    photograph = F.avg_pool2d(torch.tensor(data.astronaut()).permute(2, 0, 1)[None] / 127.5 - 1, 4)
    latents = vae.post_quant_conv(vae.encode(photograph).latent_dist.mean)
    expected = vae.decoder(latents)
    picture = MODES[mode](copy.deepcopy(vae.decoder))(latents)
    assert "y" in calls.letters()
    assert psnr(picture, photograph) > 20
    assert_close(picture, expected, rtol=0, atol=1e-4)  # a level of 8 bits is 0.008

    narrow = MODES[mode](vae.decoder.bfloat16())(latents.bfloat16())
    print(f"float32: {psnr(picture, expected):.1f} dB; bfloat16: {psnr(narrow, expected):.1f} dB")
    assert psnr(narrow, expected) > 40


def scan_patches(count, size=16):
    """Noisy pairs of patches from a functional MRI scan, which is NiBabel's example4d.nii.gz.

    Their labels are the thirds of the clean scan's intensities: made by a rule, not by a person.
    """
    import nibabel

    scan = nibabel.load(Path(nibabel.__file__).parent / "tests" / "data" / "example4d.nii.gz")
    frames = torch.tensor(scan.get_fdata()).float().permute(3, 2, 1, 0)[..., 32:96]
    frames = (frames - frames.mean()) / frames.std()
    labels = torch.bucketize(frames, frames.quantile(torch.tensor([1 / 3, 2 / 3])))
    for _ in range(count):
        starts = [int(torch.randint(length - size + 1, ())) for length in frames.shape[1:]]
        patch = (..., *(slice(start, start + size) for start in starts))
        images = frames[patch][:, None]
        yield images + torch.randn(images.shape) / 4, labels[patch]


@each_mode
def test_a_unet_learns_from_real_scans_as_in_pytorch(mode, calls):
    plain, batches = zoo.residual_nnunet(), list(scan_patches(300))

    def curve(model):
        optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, nesterov=True)
        losses = []
        for images, labels in batches:
            optimizer.zero_grad()
            loss = F.cross_entropy(model(images), labels)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        return torch.tensor(losses)

    ours, expected = curve(MODES[mode](copy.deepcopy(plain))), curve(plain)
    assert set(calls.letters()) >= set("yxw")
    gap = (ours / expected - 1).abs().max()
    print(f"from {ours[0]:.4f} to {ours[-50:].mean():.4f}, PyTorch {expected[-50:].mean():.4f}")
    print(f"the losses of a step differ by at most {gap:.2%}")
    assert_close(ours[:10], expected[:10], rtol=1e-4, atol=0)
    assert gap < 0.02
    assert ours[-50:].mean() < ours[0] / 2
