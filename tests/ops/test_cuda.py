"""What only a real GPU can show: streams, graphs, syncs and several devices."""

import pytest
import torch
from torch.testing import assert_close

import vapgn_ops as ops
from tests.conftest import needs_gpu
from tests.ops.test_pytorch import compute_output_and_gradients, every_op, make_clouds

pytestmark = [needs_gpu, pytest.mark.gpu]


@every_op
def test_a_side_stream_orders_the_work_without_a_host_sync(op, algorithm):
    x, y = make_clouds("cuda", 5000)
    expected = compute_output_and_gradients(op, x, y)
    delayed_x = torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        delayed_x.copy_(x.detach()).requires_grad_()
        torch.cuda.set_sync_debug_mode("error")
        try:
            actual = compute_output_and_gradients(op, delayed_x, y.detach().requires_grad_())
        finally:
            torch.cuda.set_sync_debug_mode("default")
    torch.cuda.synchronize()
    assert_close(actual, expected, rtol=0, atol=0)


@every_op
def test_a_captured_graph_replays_on_new_points(op, algorithm):
    compute_output_and_gradients(op, *make_clouds("cuda", 5000))  # loads the kernels
    inputs, graph = make_clouds("cuda", 5000), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        actual = compute_output_and_gradients(op, *inputs)
    for _ in range(2):
        new_inputs = make_clouds("cuda", 5000)
        for static, values in zip(inputs, new_inputs, strict=True):
            static.detach().copy_(values.detach())
        graph.replay()
        assert_close(actual, compute_output_and_gradients(op, *new_inputs), rtol=0, atol=0)


def test_large_clouds_give_the_bits_of_the_cpu():
    x, y = torch.randn(2, 2, 1_200_000, 3)
    for actual, expected in zip(ops.chamfer(x.cuda(), y.cuda()), ops.chamfer(x, y), strict=True):
        assert torch.equal(actual.cpu(), expected)


def test_mixing_devices_is_an_error_that_leaves_cuda_usable():
    x = torch.ones(4, 3, device="cuda")
    with pytest.raises(ValueError, match="y is on cpu but x is on cuda:0"):
        ops.chamfer(x, x.cpu())
    assert ops.chamfer_distance(x, x) == 0


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@every_op
def test_inputs_on_another_gpu_do_not_change_the_current_device(op):
    x, y = make_clouds("cuda:0")
    with torch.cuda.device(0):
        actual = compute_output_and_gradients(op, x.to("cuda:1"), y.to("cuda:1"))
        assert torch.cuda.current_device() == 0
    assert_close(actual, [value.to("cuda:1") for value in compute_output_and_gradients(op, x, y)])
