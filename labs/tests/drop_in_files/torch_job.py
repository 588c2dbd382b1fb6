"""A PyTorch job that knows nothing of gpulab. Run it under torchrun, on any NCCL.

usage: torch_job.py FOLDER [kill]

It checks what it can by itself, and saves every rank's results in FOLDER, for another NCCL's to be
compared with. With `kill`, the last rank dies while the others wait for it.
"""

import json
import os
import signal
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
GPU = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
TYPES = [torch.int8, torch.uint8, torch.int32, torch.int64, *FLOATS]
FP8 = (
    [torch.float8_e4m3fn, torch.float8_e5m2]
    if torch.cuda.get_device_capability(GPU)[0] >= 9
    else []
)
Op = dist.ReduceOp
exact, close = {}, {}


def data(dtype, count, rank=RANK):
    """Small whole numbers, at an offset into their allocation that differs from rank to rank."""
    values = (torch.arange(count + rank, device=GPU) * 7 // 3 + rank) % 2 + 1
    return values.to(dtype)[rank:]


def keep(name, *tensors):
    exact[name] = [tensor.double().nan_to_num(-7, 1e300, -1e300).tolist() for tensor in tensors]


def collectives(dtype, count=37):
    last = SIZE - 1
    reduces = dtype not in (torch.bool, torch.complex64)
    for op in [Op.SUM, Op.PRODUCT, Op.MIN, Op.MAX, Op.AVG] if reduces else [Op.SUM]:
        dist.all_reduce(both := data(dtype, count), op)
        keep(f"all_reduce {dtype} {op}", both.real if both.is_complex() else both)
    if dtype.is_complex:
        return

    def empty(parts=1):
        return torch.zeros(parts * count, device=GPU).to(dtype)

    def parts(tensor):
        return list(tensor.chunk(SIZE))

    own, whole = data(dtype, count), data(dtype, SIZE * count)
    dist.broadcast(told := data(dtype, count), last)
    dist.reduce(reduced := data(dtype, count), last)
    dist.all_gather_into_tensor(gathered := empty(SIZE), own)
    dist.all_gather(listed := parts(empty(SIZE)), own)
    dist.reduce_scatter_tensor(share := empty(), whole)
    dist.all_to_all_single(swapped := empty(SIZE), whole)
    dist.all_to_all(exchanged := parts(empty(SIZE)), parts(whole))
    at_root = parts(empty(SIZE))
    dist.gather(own, at_root if RANK == 0 else None, 0)
    dist.scatter(dealt := empty(), parts(whole) if last == RANK else None, last)
    keep(f"{dtype}", told, gathered, *listed, share, swapped, *exchanged, dealt)
    keep(f"{dtype} at the root", *([reduced] if last == RANK else at_root if RANK == 0 else []))


def special_values(dtype):
    """What overflows if it is added first, and what is not an ordinary number."""
    huge, nan, inf = torch.finfo(dtype).max / 2, float("nan"), float("inf")
    column = [huge, nan if RANK == 1 else 1, inf if RANK == 0 else 1, -inf if RANK else inf, -0.0]
    for op in [Op.SUM, Op.MIN, Op.MAX, Op.AVG]:
        dist.all_reduce(both := torch.tensor(column, dtype=dtype, device=GPU), op)
        keep(f"special {dtype} {op}", both, both[-1:].signbit())


def uneven_and_large():
    outputs = [torch.zeros(3 + rank, device=GPU) for rank in range(SIZE)]
    dist.all_gather(outputs, data(torch.float32, 3 + RANK))
    inputs = [data(torch.float32, 3 + rank) for rank in range(SIZE)]
    dist.reduce_scatter(share := torch.zeros(3 + RANK, device=GPU), inputs)
    sizes = [(RANK + rank) % 3 for rank in range(SIZE)]
    swapped = torch.zeros(sum(sizes), device=GPU)
    dist.all_to_all_single(swapped, data(torch.float32, sum(sizes)), sizes, sizes)
    dist.all_reduce(scaled := data(torch.float32, 9), dist._make_nccl_premul_sum(RANK + 0.5))
    weight = dist._make_nccl_premul_sum(torch.tensor([RANK + 2.0], device=GPU))
    dist.all_reduce(weighted := data(torch.float32, 9), weight)
    keep("uneven", *outputs, share, swapped, scaled, weighted)

    count = 3_000_001
    dist.all_reduce(both := data(torch.bfloat16, count), async_op=True).wait()
    assert both.equal(sum(data(torch.bfloat16, count, rank) for rank in range(SIZE)))
    before, received = (RANK - 1) % SIZE, torch.zeros(count, device=GPU)
    batch = [dist.P2POp(dist.isend, data(torch.float32, count), (RANK + 1) % SIZE)]
    for work in dist.batch_isend_irecv([*batch, dist.P2POp(dist.irecv, received, before)]):
        work.wait()
    assert received.equal(data(torch.float32, count, before))
    objects = [None] * SIZE
    dist.all_gather_object(objects, {"rank": RANK})
    assert objects == [{"rank": rank} for rank in range(SIZE)]


def subgroups():
    halves = [dist.new_group(list(range(first, SIZE, 2))) for first in range(2)]
    dist.all_reduce(both := data(torch.int32, 5), group=halves[RANK % 2])
    (dist.recv if RANK % 2 else dist.send)(passed := data(torch.int32, 5), RANK ^ 1)
    keep("subgroups", both, passed)


def graph():
    """Captures two calls that only the communicator orders, and mixes replays with other calls."""
    first, second = data(torch.float32, 1000), data(torch.float32, 100_000)
    torch.cuda.synchronize()
    with torch.cuda.graph(captured := torch.cuda.CUDAGraph()):
        work = dist.all_reduce(second, async_op=True)
        dist.all_reduce(first)
        work.wait()
    for _ in range(3):
        captured.replay()
        dist.all_reduce(first, Op.MAX)
    keep("graph", first, second[::997])
    captured.reset()


def train(name, wrap):
    torch.manual_seed(0)
    layers = [nn.Sequential(nn.Linear(512, 512), nn.Tanh()) for _ in range(3)]
    model = wrap(nn.Sequential(*layers).to(GPU))
    optimizer = torch.optim.SGD(model.parameters(), lr=2.0)
    torch.manual_seed(1 + RANK)
    batch, close[name] = torch.randn(16, 512, device=GPU), []
    for _ in range(6):
        optimizer.zero_grad()
        (loss := (model(batch) - batch.roll(1, 1).tanh()).square().mean()).backward()
        optimizer.step()
        close[name].append(loss.item())
    assert close[name][-1] < close[name][0]


def sharded(model):
    mesh = init_device_mesh("cuda", (SIZE,))
    for module in [*model, model]:
        fully_shard(module, mesh=mesh)
    return model


def main(folder, kill=None):
    torch.cuda.set_device(GPU)
    dist.init_process_group("nccl", device_id=GPU)
    dist.barrier()
    if kill:
        # The launcher is not to be what ends the others.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if RANK == SIZE - 1:
            os.kill(os.getpid(), signal.SIGKILL)
        while True:
            dist.all_reduce(data(torch.float32, 1 << 20))
            torch.cuda.synchronize()
    for dtype in [*TYPES, *FP8, torch.bool, torch.complex64]:
        collectives(dtype)
    for dtype in FLOATS:
        special_values(dtype)
    uneven_and_large()
    subgroups()
    graph()
    train("ddp", nn.parallel.DistributedDataParallel)
    train("fsdp2", sharded)
    with open(f"{folder}/{RANK}.json", "w") as file:
        json.dump({"exact": exact, "close": close}, file)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(*sys.argv[1:])
