"""Programs that torch.export saved."""

from functools import partial

from fuzz_targets import archives, dumps, mutations
from fuzz_targets.target import Target, diff_either_way


def pt2(data, folder):
    (folder / "m.pt2").write_bytes(data)
    diff_either_way(data, folder / "m.pt2", dumps.MODEL)


def seeds(folder):
    """The model of dumps.py, at fixed sizes and with a batch that is open."""
    import torch
    from models import normal

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.w = torch.nn.Parameter(torch.tensor(normal(4, 2, 3, 3)))
            self.register_buffer("fc", torch.tensor(normal(16, 5)))

        def forward(self, x):
            y = torch.max_pool2d(torch.conv2d(x, self.w, padding=1).relu(), 3, 2)
            return {"y": y.reshape(x.shape[0], -1) @ self.fc}

    def saved(batch, sizes):
        program = torch.export.export(Net(), (torch.ones(batch, 2, 6, 6),), dynamic_shapes=sizes)
        torch.export.save(program, folder / "seed.pt2")
        return archives.packed(archives.unpacked((folder / "seed.pt2").read_bytes()))

    return [saved(1, None), saved(2, [{0: torch.export.Dim("n")}])]


mutate = partial(mutations.by_structure, partial(mutations.archive, favoured=".json"))
TARGETS = [Target(pt2, seeds, mutate, extra="convcheck.formats.pytorch", rounds=30)]
