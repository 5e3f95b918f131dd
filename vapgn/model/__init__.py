"""The networks. They import no op, so an exported model has no custom operator."""

from vapgn.config import TrainConfig
from vapgn.model.network import VAPGN, Prediction
from vapgn.model.paper import SPARSE_POINT_COUNT, PaperNetwork
from vapgn.model.photo import PhotoNetwork
from vapgn.model.plus import PlusNetwork

__all__ = ["SPARSE_POINT_COUNT", "VAPGN", "PaperNetwork", "Prediction", "create_network"]


def create_network(config: TrainConfig, pretrained: bool = False) -> VAPGN:
    """`pretrained` loads the encoder's ImageNet weights. Omit it before loading a checkpoint."""
    networks = {"paper": PaperNetwork, "plus": PlusNetwork, "photo": PhotoNetwork}
    return networks[config.recipe](config, pretrained)
