"""timm's encoders, and their ImageNet weights."""

from itertools import pairwise
from typing import Any

import huggingface_hub as hub
import timm
import torch
from torch import Tensor, nn

from vapgn.errors import UserError

_TIMM_NAMES = {"full": "resnet34.tv_in1k", "mobile": "mobilenetv2_100.ra_in1k"}


class _StridedDepthwiseConv2d(nn.Conv2d):
    """Runs in float32 on the CPU, where torch's bfloat16 backward pass is many times slower."""

    def forward(self, features: Tensor) -> Tensor:
        if not features.is_cpu:
            return super().forward(features)
        with torch.autocast("cpu", enabled=False):
            return super().forward(features.float()).to(features.dtype)


def create_encoder(model_size: str, pretrained: bool) -> Any:
    name = _TIMM_NAMES[model_size]
    overlay = {"file": _fetch_imagenet_weights(name)} if pretrained else None
    encoder = timm.create_model(name, pretrained, pretrained_cfg_overlay=overlay, num_classes=0)
    for layer in encoder.modules():
        if type(layer) is nn.Conv2d and layer.groups > 1 and layer.stride != (1, 1):
            layer.__class__ = _StridedDepthwiseConv2d
    return encoder.to(memory_format=torch.channels_last)


class ShallowEncoder(nn.Module):
    """The feature maps of `backbone` at strides 8 and 16.

    The deeper layers are dropped, since they have learned invariance to pose and proportions. The
    layers up to stride 8 are expensive to train, so `freeze` keeps their weights fixed.
    """

    def __init__(self, backbone: Any, freeze: bool) -> None:
        super().__init__()
        if hasattr(backbone, "layer3"):  # a ResNet
            stem = backbone.conv1, backbone.bn1, backbone.act1, backbone.maxpool
            self.early = nn.Sequential(*stem, backbone.layer1, backbone.layer2)
            self.late = backbone.layer3
        else:
            self.early = nn.Sequential(backbone.conv_stem, backbone.bn1, *backbone.blocks[:3])
            self.late = nn.Sequential(*backbone.blocks[3:5])
        self.channels = [stage["num_chs"] for stage in backbone.feature_info[2:4]]
        self.is_frozen = freeze
        if freeze:
            _fold_batch_norms(self.early.eval())
            self.early.requires_grad_(False).to(memory_format=torch.channels_last)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        if self.is_frozen and self.training and pixels.is_cpu:  # small chunks fit the cache
            fine = torch.cat([self.early(chunk) for chunk in pixels.split(2)])
        else:
            fine = self.early(pixels)
        return fine, self.late(fine)


def _fold_batch_norms(layers: nn.Module) -> None:
    for parent in list(layers.modules()):
        for (conv_name, conv), (norm_name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
                setattr(parent, conv_name, nn.utils.fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, getattr(norm, "act", nn.Identity()))


def _fetch_imagenet_weights(name: str) -> str:
    file = f"timm/{name}", "model.safetensors"
    if isinstance(cached := hub.try_to_load_from_cache(*file), str):
        return cached
    try:
        # Offline, this fails immediately, whereas a download would retry for half a minute.
        hub.get_hf_file_metadata(hub.hf_hub_url(*file), timeout=5)
        return hub.hf_hub_download(*file)
    except Exception as error:  # the exception types depend on the hub's HTTP client
        raise UserError(
            f"the ImageNet weights timm/{name} could not be fetched from huggingface.co; connect "
            "once to cache them, or pass --no-pretrained to start from random weights"
        ) from error
