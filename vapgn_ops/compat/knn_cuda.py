"""A drop-in replacement for the KNN_CUDA package."""

from torch import Tensor, nn

from vapgn_ops import knn
from vapgn_ops._core.checks import check_tensors


class KNN(nn.Module):
    def __init__(self, k: int, transpose_mode: bool = False) -> None:
        super().__init__()
        self.k, self.transpose_mode = k, transpose_mode

    def forward(self, ref: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        """Euclidean float32 distances and int64 rows of `ref`, with no gradient.

        With `transpose_mode`, (B, N, D) and (B, M, D) give (B, M, k). Without it, (B, D, N) and
        (B, D, M) give (B, k, M).
        """
        check_tensors(ref=ref, query=query)
        ref, query = ref.detach().float(), query.detach().float()
        if self.transpose_mode:
            return knn(query, ref, self.k, metric="euclidean")[:2]
        dist, index = knn(query.mT, ref.mT, self.k, metric="euclidean")
        return dist.mT.contiguous(), index.mT.contiguous()
